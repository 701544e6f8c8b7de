"""Each device's routines, and the calls that each must serve.

This restates docs/blueprints.md and docs/cpu.md, and asks the planner nothing. A routine may serve more."""

import math
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tilewright as tw

# What forces each routine of a GPU, and the first architecture that has it. All but NVIDIA's count as 0.
ROUTINES = {
    "fma": ("routine=tiled tile=fma", 0),
    "matrix": ("routine=tiled tile=matrix", 0),
    "mma": ("routine=tiled tile=mma", 80),
    "direct": ("routine=direct tile=fma", 0),
    "direct_mma": ("routine=direct tile=mma", 80),
    "few_rows": ("routine=few_rows", 0),
    "fill": ("routine=fill", 0),
    "specialized": ("routine=specialized", 90),
    "skinny": ("routine=skinny", 90),
}
NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
HALVES, BYTES = {"f16", "bf16"}, {"i8", "u8"}


def arch_of(device):
    found = not device.startswith(("opencl", "vulkan", "webgpu")) and re.search(
        r"sm_(\d+)", device + device.description
    )
    return int(found[1]) if found else 0


def plane_size_of(device):
    found = re.search(r"subgroups of (\d+)", device.description)
    return int(found[1]) if found else 32


def matrix_types_of(device):
    """Those of its cooperative matrices."""
    return set(device.description.partition("matrices of ")[2].split())


def routines_of(device):
    """The keys that force each routine, by name. The CPU's are its microkernels, of every instruction set."""
    if device == "cpu":
        try:
            tw.matmul(np.ones(1), np.ones(1), blueprint="kernel=?")
        except ValueError as error:
            return {name: f"kernel={name}" for name in str(error).split("one of ")[1].split(", ")}
    arch = arch_of(device)
    # Hopper's instructions are its own: later chips lack them.
    return {
        name: keys
        for name, (keys, first) in ROUTINES.items()
        if (first <= arch and first != 90 or first == arch) and (name != "matrix" or matrix_types_of(device))
    }


def type_of(array):
    """The library's name for it, "small" for any float of 8 bits or fewer, or "quantized"."""
    if isinstance(array, tw.Quantized):
        return "quantized"
    name = str(array.dtype).removeprefix("torch.")
    if hasattr(ml_dtypes, name) and name.startswith("float"):
        return "small"
    return NAMES.get(name, name.replace("uint", "u").replace("int", "i"))


def is_contiguous_along(array, axis):
    if isinstance(array, tw.Quantized):
        return False
    strides = array.stride() if hasattr(array, "stride") else array.strides
    return strides[axis] == (array.itemsize if isinstance(array, np.ndarray) else 1)


def suits_hopper(q, k, v, options, dy=None):
    def is_aligned(x):
        strides = [stride for stride, extent in zip(x.strides[:-1], x.shape, strict=False) if extent > 1]
        is_contiguous = x.strides[-1] == x.itemsize and x.shape[-1] % 8 == 0
        return is_contiguous and x.ctypes.data % 16 == 0 and all(s > 0 and s % 16 == 0 for s in strides)

    is_half = type_of(q) in HALVES and q.dtype == k.dtype == v.dtype
    is_empty = 0 in (q.size, k.size)
    return (
        is_half
        and all(map(is_aligned, (q, k, v)))
        and (dy is None or (is_aligned(dy) and sum(-(-x.shape[-1] // 16) * 16 for x in (k, v)) <= 256))
        and not is_empty
        and not ("pages" in options and k.shape[2] % 8)
    )


def attention_routines_of(device, is_hoppers):
    """The keys that force each of a GPU's routines that must serve. The portable one serves every call."""
    return ["routine=attention", "routine=hopper_attention"][: 1 + (is_hoppers and arch_of(device) == 90)]


@dataclass
class Call:
    """What decides the routines that serve `operation(a, b, ...)`."""

    operation: object
    a: object
    b: object
    options: dict

    def __post_init__(self):
        self.types = [type_of(self.a), type_of(self.b)]
        self.prologues = [f"prologue_{name}" in self.options for name in "ab"]
        self.is_conv = self.operation is not tw.matmul
        self.is_weight_gradient = self.operation is tw.conv_backward_weight
        self.groups = self.options.get("groups", 1)
        self.groups_terms = "experts" in self.options
        self.has_experts_or_gate = bool(self.options.keys() & {"choices", "ends", "gate"})
        if not self.is_conv:
            self.k = self.a.shape[0 if self.groups_terms else -1]
            return
        filter_shape = (self.options["out"] if self.is_weight_gradient else self.b).shape
        self.taps = filter_shape[2:]
        self.inputs = self.a.shape[1] // self.groups  # of one group
        self.outputs = filter_shape[0] // self.groups * filter_shape[1] // max(self.inputs, 1)
        pixels = self.b.shape[0] * math.prod(self.b.shape[2:])
        self.k = pixels if self.is_weight_gradient else self.inputs * math.prod(self.taps)

    @property
    def sum_type(self):
        """With short sums. Integers that could overflow it are summed more widely."""
        integers = [kind for kind in self.types if kind[0] in "iu"]
        if len(integers) == 2:
            return "i32" if {*integers} <= BYTES else "i64"
        if "quantized" in self.types:
            return "f32"
        return "f64" if "f64" in self.types or any(int(kind[1:]) >= 32 for kind in integers) else "f32"

    def must_be_served_by(self, device, name):
        if name == "matrix":
            return self.suits_matrices(matrix_types_of(device))
        return self.suits_microkernel(name) if device == "cpu" else self.suits_routine(name)

    # ---- GPUs ----

    def suits_routine(self, name):
        could_overflow = self.sum_type == "i64" and not self.stays_in_integers()
        if self.groups_terms and name not in ("fma", "mma"):
            return name == "specialized" and self.k > 0 and self.types[0] == self.types[1] in HALVES
        if name == "fill":
            return self.k == 0 and not self.is_conv and not self.has_experts_or_gate
        if name == "few_rows":
            return self.has_few_rows() and not could_overflow and not self.options.get("batch_invariant")
        if name.startswith("direct"):
            return (
                self.has_small_groups()
                and not could_overflow
                and (name == "direct" or self.has_groups_of_eights())
            )
        if name == "mma":
            return self.suits_tensor_cores() or self.sum_type == "f64"
        if name in ("specialized", "skinny"):
            could_overflow = self.sum_type == "i32" and self.k > 32768
            return self.suits_tensor_cores() and self.k > 0 and self.groups == 1 and not could_overflow
        return True

    def suits_tensor_cores(self):
        if any(self.prologues):
            return self.types[0] == self.types[1] in HALVES
        coarse = {"f32"} if self.options.get("precision") in ("tf32", "fast") else set()
        return {*self.types} <= {"small", "quantized", *HALVES, *BYTES, *coarse}

    def suits_matrices(self, offered):
        could_overflow = self.sum_type == "i32" and (self.k > 32768 or any(self.prologues))
        return self.types[0] == self.types[1] in offered and not could_overflow

    def has_few_rows(self):
        """A batch may count as rows. Quantized weights are read in whole words."""
        if self.is_conv or math.prod(self.a.shape[:-1]) > 16:
            return False
        return self.types[1] != "quantized" or self.b.nbytes // math.prod(self.b.shape[:-2]) % 4 == 0

    def has_small_groups(self):
        if self.groups == 1 or self.k == 0:
            return False
        return max(self.inputs, self.outputs) <= (8 if self.is_weight_gradient else 32)

    def has_groups_of_eights(self):
        is_half = self.types[0] == self.types[1] in HALVES
        return is_half and self.inputs % 8 == self.outputs % 8 == 0 and len(self.taps) < 3 and self.k <= 512

    # ---- The CPU ----

    def suits_microkernel(self, name):
        """A name has the types that are multiplied, perhaps a form, and an instruction set: i8_dot_avx2."""
        *words, isa = name.split("_")
        types = [word for word in words if word[-1].isdigit()]
        if "dot" in words:
            return not self.is_conv and self.k > 0 and self.suits_dot_kernel(types, isa)
        if "axpy" in words:
            return not self.is_conv and self.k > 0 and self.suits_axpy_kernel(types[0])
        has_groups_side_by_side = self.groups > 1 and self.k > 0 and is_contiguous_along(self.a, 1)
        has_phases = self.operation in (tw.conv_backward_data, tw.conv_transpose)
        has_phases = has_phases and np.prod(self.options.get("stride", 1)) > 1
        if "lanes" in words:
            is_depthwise = has_groups_side_by_side and self.inputs == 1 and self.groups > 2 * self.outputs
            if types == ["bf16"]:
                return is_depthwise and self.types[0] == "bf16" and self.sum_type == "f32"
            return is_depthwise and types == [self.sum_type]
        if "groups" in words:
            # A strided data gradient may have more phases than groups, which then take the groups' place.
            is_windowed = self.groups > 1 and self.k > 0 and (self.inputs == 1 or self.meets_padding())
            return is_windowed and not has_phases and self.outputs <= 16 and self.sum_type == "f32"
        if has_groups_side_by_side and self.inputs == 1:  # the lanes kernels may claim it
            return False
        if "patches" in words:
            # A phase of a strided data gradient may be a plain product.
            is_windowed = self.is_conv and self.k > 0 and self.meets_padding() and not has_phases
            return is_windowed and self.sum_type == "f32"
        if types[0] in ("f32", "f64", "i32", "i64"):
            return types == [self.sum_type]
        if any(self.prologues):
            return False
        if types == ["bf16"]:
            return {*self.types} <= {"bf16"}
        return self.sum_type == "i32" and (types == ["i16"] or {*types} == {*self.types})

    def meets_padding(self):
        """Otherwise it may be a plain product."""
        return math.prod(self.taps) > 1 and self.options.get("padding") == 1

    def stays_in_integers(self):
        return "out" in self.options and type_of(self.options["out"])[0] in "iu"

    def may_lie(self, operand):
        """Whether a kernel could read a (0) or b (1) where it lies. Experts' rows are always gathered."""
        is_routed = "choices" in self.options or "ends" in self.options
        is_gathered = is_routed and (operand == 0 or "experts" in self.options)
        return not (self.prologues[operand] or is_gathered)

    def suits_axpy_kernel(self, kind):
        """One operand is read where it lies, so it must be of the kernel's type and run across k."""
        if self.sum_type != ("f64" if kind == "f64" else "f32"):
            return False
        return any(
            self.types[i] == kind and self.may_lie(i) and len(x.shape) > 1 and is_contiguous_along(x, i - 2)
            for i, x in enumerate((self.a, self.b))
        )

    def suits_dot_kernel(self, types, isa):
        """One operand is read where it lies, so it must be of the kernel's last type and run along k.
        A name with two types gives the other operand's too."""
        kind = types[-1]
        if len(types) == 2 and (any(self.prologues) or sorted(types) != sorted(self.types)):
            return False
        if self.sum_type != ("i32" if kind in BYTES else "f64" if kind == "f64" else "f32"):
            return False
        if kind in BYTES and (any(self.prologues) or isa == "dotprod" and {*self.types} != {kind}):
            return False
        runs_along_k = (
            is_contiguous_along(self.a, -1),
            is_contiguous_along(self.b, -min(len(self.b.shape), 2)),
        )
        return any(self.types[i] == kind and runs_along_k[i] and self.may_lie(i) for i in (0, 1))
