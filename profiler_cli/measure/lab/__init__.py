"""Run jobs on other machines' devices, through Dask.

A job is a Dask task that holds one device. A Dask resource routes it to the worker, where it takes
the device's lock and then makes the driver calls that its client sends. Everything above a driver
(conversion, analysis, the plan of processes, scoring) thus stays on the client and exists once. The
runner does the timing, so network delay is not part of any result.
"""
