"""The CPU, GPUs and NPUs of the machine that mprof runs on."""
