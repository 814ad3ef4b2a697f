"""A Quadrants kernel whose loop runs on the GPU, inside one graph."""

import numpy as np
import quadrants as qd

ITERATIONS = 50
SIZE = 4096


def make(arch=qd.cuda):
    qd.init(arch=arch, offline_cache=False)

    @qd.kernel(graph=True)
    def relax(x: qd.types.ndarray(qd.f32, ndim=1), left: qd.types.ndarray(qd.i32, ndim=0)):
        while qd.graph.do_while(left):
            for i in range(SIZE):
                x[i] = x[i] * 0.99 + i
            for _ in range(1):
                left[()] -= 1

    x, left = qd.ndarray(qd.f32, shape=(SIZE,)), qd.ndarray(qd.i32, shape=())

    def step():
        x.from_numpy(np.zeros(SIZE, np.float32))
        left.from_numpy(np.array(ITERATIONS, np.int32))
        relax(x, left)
        return x.to_numpy()[::512].tolist()

    return step
