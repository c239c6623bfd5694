"""The flags of `mprof estimate --training`. `plan_of` checks their values."""

from profiler_cli.cli.help import together, under

_option = under("Training")

training_options = together(
    _option("--training", is_flag=True, help="Estimate a training step, and its memory."),
    _option("--optimizer", metavar="NAME", help="sgd, momentum or adam.  [default: momentum]"),
    _option("--samples", metavar="N", help="The data set's size, for an epoch's time."),
    _option(
        "--compute-share",
        metavar="N%",
        help="The share of its peak that a device reaches in training.  [default: its file's]",
    ),
    _option(
        "--workers",
        multiple=True,
        metavar="N,...",
        help="Numbers of workers that each train a copy, as in 1,2,4,8.",
    ),
    _option(
        "--scaling",
        metavar="KIND",
        help="weak gives each worker the batch, and strong shares it out.  [default: weak]",
    ),
    _option(
        "--exchange",
        multiple=True,
        metavar="NAME,...",
        help="How gradients are summed: one-to-all, tree, butterfly or ring.  [default: all]",
    ),
    _option(
        "--network",
        metavar="NAME|RATE",
        help="ethernet, infiniband, pcie, nvlink, or a rate as in 25Gbit/s.  [default: pcie]",
    ),
    _option(
        "--network-share",
        metavar="N%",
        help="The share of the network's rate that is reached.  [default: 75%]",
    ),
    _option(
        "--assign",
        multiple=True,
        metavar="LAYERS=DEVICE",
        help="Put layers on another device, as in 'fc*=t4' or conv4..fc8=v100:1.",
    ),
)
