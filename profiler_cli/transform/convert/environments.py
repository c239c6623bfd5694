"""The converters' pinned versions, and the hosts that each can be installed on."""

import sys

from profiler_cli.core.downloads.packages import ToolEnvironment
from profiler_cli.core.hosts import Builds
from profiler_cli.transform.convert.torch_without_cuda import link_missing_libraries

_ONNX, _TF2ONNX, _ONNXSCRIPT = "onnx==1.24.0", "tf2onnx==1.17.0", "onnxscript==0.7.2"
_ONNXRUNTIME = "onnxruntime==1.32.0"
#: The last for Python 3.11, so every Python gets the same. TensorFlow cannot import beside 2.6.
_NUMPY = "numpy==2.4.6"
#: 0.7.0 takes most of a second to import, which every step of a conversion would wait for.
_ML_DTYPES = "ml-dtypes==0.6.0"
_X86 = 'platform_machine in "x86_64 AMD64"'
_LINUX = 'sys_platform == "linux"'
_FROM_MACOS_13 = Builds((3, 14), min_macos=13, intel_mac=False, windows_arm=False)
_FROM_MACOS_14 = _FROM_MACOS_13._replace(min_macos=14)
TENSORFLOW = ToolEnvironment(
    "TensorFlow",
    "1.2 GB",
    (
        f"tensorflow-cpu==2.22.0; {_X86}",
        f"tensorflow==2.22.0; {_X86.replace(' in ', ' not in ')}",
        *("keras==3.16.0", _TF2ONNX, _ONNX, _NUMPY, _ML_DTYPES),
    ),
    bare=("tf-keras==2.22.0",),  # it asks for the other build of TensorFlow
    builds=_FROM_MACOS_13,
)
PYTORCH = ToolEnvironment(
    "PyTorch",
    "1.3 GB" if sys.platform == "linux" else "1 GB",
    (
        # What the two bare packages ask for, less Triton and all but two of CUDA's libraries.
        *("filelock", "fsspec", "jinja2", "networkx", "pillow", "setuptools", "sympy"),
        f"nvidia-cuda-runtime==13.0.96; {_LINUX}",
        f"nvidia-cuda-cupti==13.0.85; {_LINUX}",
        *("safetensors", _ONNXSCRIPT, _ONNX, _NUMPY, _ML_DTYPES),
    ),
    bare=("torch==2.14.1", "torchvision==0.29.1"),
    builds=_FROM_MACOS_14,
    finish=link_missing_libraries,
)
#: These two use PYTORCH's packages, and need different versions of Transformers.
OPTIMUM = ToolEnvironment(
    "Optimum",
    "0.35 GB",
    ("transformers==4.57.6", _ONNXRUNTIME, "sentencepiece", "psutil", _NUMPY),
    bare=("optimum==2.1.0", "optimum-onnx==0.1.0", "timm==1.0.32", "accelerate==1.16.0"),
    builds=_FROM_MACOS_14,
)
MODEL_BUILDER = ToolEnvironment(
    "onnxruntime-genai",
    "0.3 GB",
    ("transformers==5.27.1", "onnxruntime-genai==0.18.0", _ONNXRUNTIME, _NUMPY),
    builds=_FROM_MACOS_14,
)
ONNX2TF = ToolEnvironment(
    "onnx2tf",
    "0.3 GB",
    (
        # It asks for an older LiteRT and NumPy, which have no wheels for Python 3.14.
        *("ai-edge-litert==2.1.6", "numpy==2.3.5", "flatbuffers==25.12.19", "onnx==1.20.1"),
        *("onnxruntime==1.26.0", "onnxsim==0.6.5", "sne4onnx==2.0.1", "sng4onnx==2.0.1"),
        *("ml-dtypes==0.5.4", "psutil", "tqdm"),
    ),
    bare=("onnx2tf==2.6.9",),  # it asks for Python 3.12, OpenCV and pytest, and runs without them
    builds=_FROM_MACOS_14,
)
#: What onnxruntime's 4-bit quantizer needs beside mprof's own packages.
ONNX_IR = ToolEnvironment("onnx-ir", "80 MB", ("sympy",), bare=("onnx-ir==1.2.0",))
QUANTIZER = ToolEnvironment(
    "AI Edge Quantizer",
    "0.25 GB",
    ("ai-edge-quantizer==0.10.0", _NUMPY, _ML_DTYPES),
    builds=_FROM_MACOS_13,
)
VELA = ToolEnvironment(
    "Vela",
    "80 MB",
    ("ethos-u-vela==5.2.0", _NUMPY),
    builds=_FROM_MACOS_13._replace(max_python=(3, 13)),
)
#: For each framework: its own environment, and the exporter that a user's may lack.
FRAMEWORKS = {
    "tensorflow": (TENSORFLOW, ToolEnvironment("tf2onnx", "0.15 GB", (_TF2ONNX,))),
    "torch": (PYTORCH, ToolEnvironment("onnxscript", "0.15 GB", (_ONNXSCRIPT,))),
}
