"""Which units a matrix kernel computes on, as far as its name says. Float32 inputs may run as float32 or as TF32."""

import re

_HALF = r"fp16|f16|bf16|bfloat|half|hgemm|h\d+(gemm|cudnn)"

HALF = re.compile(rf"{_HALF}|nvjet_(sm\d+_)?[ht]s[ht]_|Cijk_\w+_(BBS|HHS|HSS|BSS)_", re.IGNORECASE)
TF32 = re.compile(rf"^(?!.*({_HALF})).*(tf32|tensorop_s1688|nvjet_(sm\d+_)?sss_|Cijk_\w+_S_MX_)", re.IGNORECASE)
# cuBLAS, cuDNN and Tensile without tensor cores. Depthwise convolutions and matrix-vector products are left out:
# memory limits them in any type.
PLAIN_FLOAT32 = re.compile(
    rf"^(?!.*({_HALF}|tf32|double|f64)).*("
    r"sgemm|scudnn|f32_\w*ffma|gemmSN_\w+<float|(dgrad|wgrad)\w*_engine\w*<float|winograd\w*<float|"
    r"Cijk_\w{3,5}_\w{3,5}_(SB|S_B)_)"
)
FLOAT32_ATTENTION = re.compile(r"fmha_cutlass[FB]_f32")
