"""Programs on a named GPU, whose ops have shapes and types."""

from program import Program

BF16, FLOAT = "c10::BFloat16", "float"
GEMM = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT"


def pointwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<8, at::native::{functor}<c10::BFloat16>>(int)"


class ShapedProgram(Program):
    def __init__(self, name="NVIDIA H200", capability=(9, 0), sms=132, gib=140, **top_level):
        gpu = {"id": 0, "name": name, "numSms": sms, "totalGlobalMem": gib << 30}
        gpu |= {"computeMajor": capability[0], "computeMinor": capability[1]}
        super().__init__(deviceProperties=[gpu], **top_level)

    def op(self, name, shapes, *kernels, dtype=BF16):
        """Each kernel is (name, length)."""
        inputs = {"Input Dims": shapes, "Input type": [dtype] * len(shapes)} if shapes else {}
        with self.inside(name, "cpu_op", **inputs):
            for kernel, length in kernels:
                self.kernel(kernel, length)

    def mm(self, kernel, length, m=4096, k=4096, n=4096, dtype=BF16, shapes=True, times=1):
        for _ in range(times):
            self.op("aten::mm", [[m, k], [k, n]] if shapes else None, (kernel, length), dtype=dtype)
        return self

    def fixes(self, folder):
        return {fix.remedy: fix for fix in self.report(folder).fixes}
