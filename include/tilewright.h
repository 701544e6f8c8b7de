/** tilewright: matrix products and convolutions with fused epilogues, on GPUs and CPUs.
 *
 *     tw_matmul(&(tw_args){.a = &a, .b = &b, .out = &out, .bias = &bias, .epilogue = "gelu(acc + bias)"});
 *
 * docs/c-api.md is the guide to this file.
 * Arguments come in structs made for designated initializers: a field left out means its default.
 * A call that can fail returns a tw_status, and tw_last_error() then names the cause. The library never
 * aborts or prints, and writes nothing before its checks pass. Any function may be called from any thread. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A DLL exports these functions by a list, so one header serves it and the static library. */
#if defined(__GNUC__) && !defined(_WIN32)
#define TW_API __attribute__((visibility("default")))
#else
#define TW_API
#endif

#define TW_VERSION "0.1.0"

/** The version of the library that is loaded, which may be later than TW_VERSION. */
TW_API const char *tw_version(void);

/* ---- Errors ---- */

typedef enum tw_status {
    TW_OK,
    TW_ERR_ARGUMENT,    /**< a null pointer or a value out of range */
    TW_ERR_TYPE,        /**< an element type that is unknown, or not allowed there */
    TW_ERR_SHAPE,       /**< shapes that do not match, or that are too large to address */
    TW_ERR_OVERLAP,     /**< an output that shares elements with itself or with what is read */
    TW_ERR_EXPRESSION,  /**< an epilogue or prologue that does not parse, or a name unknown or unused */
    TW_ERR_BLUEPRINT,   /**< a forced blueprint that does not parse, fit the device or serve the problem */
    TW_ERR_UNSUPPORTED, /**< a valid request that this device cannot serve */
    TW_ERR_NO_DEVICE,   /**< no such device, or its driver or compiler is not installed */
    TW_ERR_COMPILE,     /**< a kernel did not compile */
    TW_ERR_DEVICE,      /**< the device or its driver reported a fault; outputs may be partly written */
    TW_ERR_NO_MEMORY,
    TW_ERR_FILE,       /**< a file is damaged, or cannot be read or written */
    TW_ERR_INTERRUPTED /**< see tw_set_interrupt(); outputs may be partly written */
} tw_status;

/** Why this thread's last failed call failed. The text lasts until the thread's next call. */
TW_API const char *tw_last_error(void);

/** Lets a program stop long work on the CPU, or a wait for a pipe. About four times a second, the thread that
 * made the call runs `should_stop`, which may itself use the library. If that returns true, the call ends
 * with TW_ERR_INTERRUPTED. There is one for the process; NULL, the default, never stops. */
typedef bool tw_interrupt(void);
TW_API void tw_set_interrupt(tw_interrupt *should_stop);

/* ---- Types and scalars ---- */

/** TW_TF32 and TW_FLEX32 are f32 in memory and may be multiplied more coarsely: with 10 bits of fraction,
 * or as a 16-bit float. The 4- and 6-bit floats take the low bits of one byte each. */
typedef enum tw_type {
    TW_NONE,
    TW_F16,
    TW_BF16,
    TW_F32,
    TW_F64,
    TW_TF32,
    TW_FLEX32,
    TW_E4M3,
    TW_E5M2,
    TW_E2M1,
    TW_E2M3,
    TW_E3M2,
    TW_UE8M0,
    TW_I8,
    TW_I16,
    TW_I32,
    TW_I64,
    TW_U8,
    TW_U16,
    TW_U32,
    TW_U64
} tw_type;

/** "f16", "e4m3" and so on; NULL for a value that is no type. */
TW_API const char *tw_type_name(tw_type type);
/** The bytes that one element takes; 0 for a value that is no type. */
TW_API size_t tw_type_size(tw_type type);
/** The type that the product of `a` and `b` has unless the caller wants another; TW_NONE if either is no
 * type. */
TW_API tw_type tw_result_type(tw_type a, tw_type b);

/** A value known only at run time. Its type is part of a kernel's identity and its value is not, so a new
 * value never compiles anything. This struct never grows. */
typedef struct tw_scalar {
    uint64_t bits; /**< the value's code, in the low bits */
    tw_type type;
} tw_scalar;

/** These round `value` to `type`, to nearest even. A value outside the type's range is TW_ERR_ARGUMENT. */
TW_API tw_status tw_scalar_from_double(tw_type type, double value, tw_scalar *scalar);
TW_API tw_status tw_scalar_from_int(tw_type type, int64_t value, tw_scalar *scalar);
TW_API tw_status tw_scalar_from_uint(tw_type type, uint64_t value, tw_scalar *scalar);

/** Scalars that cannot fail, for use inside an initializer. */
TW_API tw_scalar tw_f32(float value);
TW_API tw_scalar tw_f64(double value);
TW_API tw_scalar tw_i64(int64_t value);

/* ---- Devices ---- */

/** A device lasts as long as the process. Wherever one is asked for, NULL means the CPU.
 *
 * A `stream` is a CUstream (or cudaStream_t) on CUDA and an in-order cl_command_queue on OpenCL; NULL is the
 * device's default, and all that Vulkan and WebGPU take. The CPU and the simulator ignore it: their work is
 * done when the call returns. */
typedef struct tw_device tw_device;

/** Finds "cpu", "cuda:N", "vulkan:N", "opencl:N", "webgpu:N" (":0" may be left out), "sim:sm_80",
 * "sim:sm_90", "sim:generic", or "offline:sm_NN", which plans and compiles for a chip that need not be
 * present and runs nothing. "best" is the first real GPU of CUDA, Vulkan, OpenCL or WebGPU, in that order, or
 * else the CPU. A failure says what to install. */
TW_API tw_status tw_device_find(const char *name, tw_device **device);
/** Walks the real devices present, the CPU first; NULL past the last. */
TW_API tw_device *tw_device_at(int index);
/** The device that works on the caller's own cl_context and cl_device_id, which it retains. */
TW_API tw_status tw_device_from_opencl(void *context, void *device_id, tw_device **device);
/** A new device that works on the caller's VkInstance, VkPhysicalDevice, VkDevice and VkQueue. `create_info`
 * is the VkDeviceCreateInfo that made `vk_device`, from which this call learns the features that it may use.
 * Work is submitted before each call returns, in order with the caller's own: see docs/vulkan.md. */
TW_API tw_status tw_device_from_vulkan(void *instance, void *physical_device, void *vk_device,
                                       const void *create_info, uint32_t queue_family, void *queue,
                                       tw_device **device);
/** Makes the first `size` bytes of a VkBuffer into a buffer of such a device, as tw_allocate() would give.
 * tw_release() ends that, and leaves the VkBuffer. */
TW_API tw_status tw_buffer_from_vulkan(tw_device *device, uint64_t vk_buffer, size_t size, void **buffer);
/** Waits for such a device, and destroys all that the library made on its VkDevice, even if it reports a
 * fault. No other call may be using it. Later ones are refused, except tw_release(). */
TW_API tw_status tw_close_vulkan(tw_device *device);
/** What tw_device_find() takes, such as "cuda:0". */
TW_API const char *tw_device_name(const tw_device *device);
/** One line for people, such as "NVIDIA H100, sm_90, 132 SMs". */
TW_API const char *tw_device_description(const tw_device *device);
/** For a bug report: the versions of its driver and compiler, and their options. `*text` is yours to free().
 */
TW_API tw_status tw_device_driver(tw_device *device, char **text);

/** Device memory, for programs that have no allocator of their own. Both calls act in stream order. */
TW_API tw_status tw_allocate(tw_device *device, void *stream, size_t size, void **buffer);
TW_API void tw_release(tw_device *device, void *stream, void *buffer);
/** Copy `size` bytes to or from `offset` bytes into a buffer, after the stream's earlier work, and wait. */
TW_API tw_status tw_upload(tw_device *device, void *stream, void *buffer, size_t offset, const void *from,
                           size_t size);
TW_API tw_status tw_download(tw_device *device, void *stream, void *to, const void *buffer, size_t offset,
                             size_t size);
/** Waits for the stream's work, and reports a fault in it. */
TW_API tw_status tw_synchronize(tw_device *device, void *stream);

/* ---- Tensors and the arguments of a product ---- */

enum {
    TW_MAX_RANK = 32,  /**< axes of a tensor */
    TW_MAX_INPUTS = 32 /**< named inputs of one call */
};

/** The caller's memory, described. Nothing is copied or kept. */
typedef struct tw_tensor {
    /** A pointer aligned to the element; on OpenCL, a cl_mem; on Vulkan and WebGPU, a buffer just as
     * tw_allocate() or tw_buffer_from_vulkan() gave it. May be NULL if the tensor is empty. */
    void *data;
    tw_type type;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /**< in elements, of any sign; NULL means contiguous, last axis fastest */
    int64_t offset;         /**< bytes from `data` to the element whose indices are all 0 */

    /** Makes the tensor quantized, along its last axis: see "Quantized tensors". It then has no `type` and no
     * `strides`, and its matrices lie one after another in `size` bytes. */
    const char *format;
    size_t size;
    bool transposed; /**< it was quantized with the last two axes of `shape` exchanged, as weights are */
} tw_tensor;

/** A name that expressions may use. Set `tensor` or `scalar`. */
typedef struct tw_input {
    const char *name;
    /** Broadcasts to the output (in a prologue, to the operand). It may be `out` itself. */
    const tw_tensor *tensor;
    tw_scalar scalar;
} tw_input;

typedef enum tw_precision {
    TW_PRECISION_EXACT, /**< operands are multiplied as their types say */
    TW_PRECISION_TF32,  /**< f32 operands count as TW_TF32 */
    TW_PRECISION_FAST,  /**< as TW_FLEX32, and more that docs/numerics.md lists for fp8 and quantized weights
                         */
    TW_PRECISION_SPLIT  /**< f32 may go to tensor cores as three bf16 parts, and is as accurate as exact */
} tw_precision;

/** What `a`, `b` and `out` are in a convolution. Shapes are PyTorch's, with 1 to 3 spatial axes and any
 * strides: x is [n, c_in, ...], y is [n, c_out, ...], and w is [c_out, c_in / groups, ...]. */
typedef enum tw_conv_pass {
    TW_CONV_FORWARD,        /**< x, w, y */
    TW_CONV_TRANSPOSED,     /**< x, w, y, where w is [c_in, c_out / groups, ...] */
    TW_CONV_BACKWARD_DATA,  /**< dy, w, dx */
    TW_CONV_BACKWARD_WEIGHT /**< x, dy, dw */
} tw_conv_pass;

/** Each array has an entry for each spatial axis, in the tensors' order. */
typedef struct tw_convolution {
    tw_conv_pass pass;
    const int64_t *stride;         /**< default 1 */
    const int64_t *dilation;       /**< default 1 */
    const int64_t *padding;        /**< zeros before each axis; default 0 */
    const int64_t *padding_after;  /**< zeros after it; by default as many as before */
    const int64_t *output_padding; /**< TW_CONV_TRANSPOSED only; default 0 */
    int64_t groups;                /**< default 1 */
    /** Instead of `padding`: makes each side ceil(side / stride), or in a transposed pass side * stride. An
     * odd zero goes after. */
    bool same_padding;
} tw_convolution;

/** out = epilogue(a x b). Only `a`, `b` and `out` are required; their types may differ. */
typedef struct tw_args {
    const tw_tensor *a, *b, *out;
    const tw_convolution *conv; /**< set in a convolution, and only there */

    /** One expression over `acc` (the sum) and the inputs. By default `bias` and `c` are added to `acc`. */
    const char *epilogue;
    const tw_tensor *bias, *c; /**< short for inputs with these names */
    const tw_input *inputs;
    int input_count;

    const tw_tensor *out2; /**< a second output, of out's shape */
    const char *epilogue2; /**< its expression; by default "acc" */
    /** Expressions over `a` or `b` (one element) and the inputs, applied before a matrix product. */
    const char *prologue_a, *prologue_b;

    tw_precision precision;
    bool batch_invariant; /**< a row's bits do not depend on how many other rows come with it */

    tw_device *device;
    void *stream;
    bool host_memory; /**< the tensors are in host memory: copy them to the device and back, and wait */
    /** "key=value ...": forces how the product is computed. Keys left out are inferred. A plan of several
     * problems takes one line for all, or a line for each. A key keeps its meaning in later releases, but
     * what is inferred may change. */
    const char *blueprint;

    /** Device memory for the call's own use, aligned to 256 bytes; tw_plan_scratch_size() says how much. If
     * none is offered, `get_scratch` is asked for it (NULL is a failure), and failing that it is allocated in
     * stream order. Either way it must last until the stream has done the work. */
    void *scratch;
    size_t scratch_size;
    void *(*get_scratch)(void *context, size_t size);
    void *scratch_context;

    /* The rest is for matrix products alone: see docs/experts.md. */

    /** A second operand with b's shape, type and format. The epilogues read the sums of a x gate as `gate`.
     */
    const tw_tensor *gate;
    /** Either of these integer tensors makes b [experts, k, n], and gives each row of a to one expert.
     *
     * `choices` is [tokens, top], a is [tokens, top or 1, k] and out is [tokens, top, n]. Inputs broadcast to
     * [experts, tokens, top, n], but one of two axes is [tokens, top]. A choice of -1 gives zeros.
     *
     * `ends` is [experts], a is [rows, k] and out is [rows, n]. Expert e has the rows from ends[e - 1], or 0,
     * up to ends[e], and rows past the last end give zeros. Inputs broadcast to [experts, rows, n].
     *
     * With both, a `bias` of two axes is [experts, n]. Any other choice outside the experts, and an end that
     * falls or is past the rows, is refused on the CPU, and on a GPU gives NaN. */
    const tw_tensor *choices, *ends;
    /** If not 0, out is [tokens, n]: a token's results, each rounded to out's type, are added in order. */
    int combine;
    /** If not 0, out is the gradient of this many experts' weights, [experts, k, n]. b is then laid out as a
     * is, with n for k, and out[e] sums the outer products of the rows of a and b that expert e has. */
    int experts;
} tw_args;

/* ---- Products ---- */

/** The sizes of the structs in the header that a program was compiled with. The macros at the end of this
 * file pass them along, so that a later library can add fields: C and C++ callers leave this argument out. */
typedef const uint32_t *tw_sizes;

/** A matrix product, with shapes as numpy.matmul: leading axes are batches and broadcast, and a 1-D operand
 * is a row (`a`) or a column (`b`). Any extent may be 0; when k is, `acc` is 0.
 *
 * The work is queued on the stream, and can be captured in a CUDA graph. The first call of a kind compiles a
 * kernel or reads it from the disk cache, and while CUDA's driver loads it, it may wait for all of the GPU's
 * queued work; tw_plan_create() does that ahead. Otherwise the call waits only with `host_memory`, or to free
 * its own scratch where the driver has no memory pools. */
TW_API tw_status tw_matmul(const tw_args *args, tw_sizes sizes);

/** A convolution, run as tw_matmul() is. It requires `conv`, in which {0} is a forward pass with every
 * default. A 1-D input runs along the output's channels. */
TW_API tw_status tw_conv(const tw_args *args, tw_sizes sizes);

/** Writes the rank and shape that `out` must have in a matrix product, or a convolution if `conv` is set.
 * `out` is not read. Not for the backward passes, whose shapes the operands do not determine. */
TW_API tw_status tw_result_shape(const tw_args *args, int *rank, int64_t shape[TW_MAX_RANK], tw_sizes sizes);

/* ---- Plans ---- */

/** A product that has been checked, decided and compiled. Calls keep their own plans in a cache; holding one
 * guarantees that running it compiles nothing, unless a part of a GPU refuses its clusters
 * (docs/compilers.md).
 */
typedef struct tw_plan tw_plan;

/** Plans a matrix product, or a convolution if `conv` is set. No tensor's memory is touched, and `data` may
 * be NULL, which counts as aligned to 256 bytes; an input is then taken for an output only if both point to
 * one tw_tensor. */
TW_API tw_status tw_plan_create(const tw_args *args, tw_plan **plan, tw_sizes sizes);
/** `args` must be those planned, except for addresses (aligned at least as well), scalar values, stream and
 * scratch. */
TW_API tw_status tw_plan_run(const tw_plan *plan, const tw_args *args, tw_sizes sizes);
TW_API size_t tw_plan_scratch_size(const tw_plan *plan);
/** Work that is already queued or captured stays valid. */
TW_API void tw_plan_destroy(tw_plan *plan);

/** Where a plan has several problems, a blank line parts their texts, except in TW_TOPIC_BLUEPRINT. */
typedef enum tw_topic {
    TW_TOPIC_BLUEPRINT,   /**< one line for each problem in the plan, as `blueprint` takes it */
    TW_TOPIC_EXPLANATION, /**< why it won, its memory, and a drawing of its stage */
    TW_TOPIC_CANDIDATES,  /**< the blueprints that could serve, one a line, the most promising first */
    TW_TOPIC_SOURCE,      /**< the kernels' source */
    TW_TOPIC_COMPILER_LOG /**< what the compiler said of them: registers, spills, warnings */
} tw_topic;

/** `*text` is yours to free(). */
TW_API tw_status tw_plan_describe(const tw_plan *plan, tw_topic topic, char **text);

/* ---- Your own kernels (docs/kernels.md) ---- */

/** Another way to launch a kernel for the same result. Its fields stand in for those of tw_kernel_args. */
typedef struct tw_alternative {
    const tw_input *constants;
    int constant_count, threads, shared_bytes;
    int64_t blocks[3];
} tw_alternative;

/** Every thread calls the function `name` of `source` with the block's shared memory, the inputs and the
 * outputs:
 *
 *     FN void scale(SHARED u8 *shared, tensor x, scalar factor, tensor y) { ... }
 *
 * Types, ranks, constants, `threads` and `shared_bytes` are compiled in. Shapes, strides, addresses, scalar
 * values and `blocks` are not. */
typedef struct tw_kernel_args {
    const char *source, *name;
    const char *file; /**< what compile errors call the source; by default "source" */

    /** Scalars, each of which becomes a macro of its name. A float is an f32, unless its type is TW_F64. */
    const tw_input *constants;
    /** Tensors and scalars that are only read, and tensors that may be written too and so must share no
     * element with another argument. There are at most TW_MAX_INPUTS in all. Their names are for messages.
     * An input may be quantized. */
    const tw_input *inputs, *outputs;
    int constant_count, input_count, output_count;

    int threads;       /**< in a block */
    int shared_bytes;  /**< for each block */
    int block_axes;    /**< how many entries of `blocks` count; by default 1 */
    int64_t blocks[3]; /**< along each axis. With no block, the kernel is only compiled */

    /** As in tw_args. The CPU needs the host's C compiler. */
    tw_device *device;
    void *stream;
    bool host_memory;

    /** The fields above are the first candidate, and these are up to 1023 more. The first is launched, unless
     * tw_kernel_tune() has found another to be faster. */
    const tw_alternative *alternatives;
    int64_t alternative_count;
} tw_kernel_args;

/** Launches a kernel, as tw_matmul() does its own and through the same caches. */
TW_API tw_status tw_kernel(const tw_kernel_args *args, tw_sizes sizes);

/* ---- Tuning and the cache folder ---- */

/** What became of one blueprint. A call that is several problems has trials for each. The library owns this
 * struct, which later releases may extend, and it lasts until the callback returns. */
typedef struct tw_trial {
    int tried, count; /**< trials so far, with this one; and in all, if time allows */
    const char *blueprint;
    const char *failure; /**< why it was not timed (refused, over the memory budget, or wrong), or NULL */
    double seconds;      /**< of one run of it; 0 after a failure */
    double best_seconds, default_seconds; /**< of the whole call: with the best found so far, and untuned */
} tw_trial;

typedef struct tw_tuning {
    double seconds; /**< once this long has passed no further candidate is started; default 30 */
    size_t memory;  /**< the most bytes of the device's memory to allocate; default 8 GiB */
    /** Called after each trial. Returning false ends the search, and the best so far is stored. */
    bool (*progress)(void *context, const tw_trial *trial);
    void *context;
} tw_tuning;

/** Finds the fastest blueprint for a call, read as tw_plan_create() reads it, and stores it in the cache
 * folder. From then on it serves, in any process, calls with the same types, shapes, strides, alignments and
 * options on a device with the same description.
 *
 * It works on tensors of its own, and checks each candidate's result against the default's before timing it.
 * It waits for the device, so it is refused while the stream is capturing a graph. `tuning` may be NULL.
 * If the call's stored result is damaged, TW_ERR_FILE names the file, which is left as it is. */
TW_API tw_status tw_tune(const tw_args *args, const tw_tuning *tuning, tw_sizes sizes);

/** The same for a kernel of your own, whose blueprints are its candidates. The result serves calls that also
 * have the same source and candidates. It works on copies of the tensors, which it reads and does not write.
 * If an output is of integers, it must not yet hold the result. */
TW_API tw_status tw_kernel_tune(const tw_kernel_args *args, const tw_tuning *tuning, tw_sizes sizes);

/** For people: where the cache folder is, how many kernels it holds, each tuning result, and the name of each
 * tuning file that is damaged. `*text` is yours to free(). */
TW_API tw_status tw_cache_describe(char **text);

typedef enum tw_cache_contents {
    TW_CACHE_KERNELS = 1,
    TW_CACHE_TUNING = 2,
    TW_CACHE_ALL = 3
} tw_cache_contents;

/** Removes the library's own files from the cache folder. Plans that are held stay valid. */
TW_API tw_status tw_cache_clear(tw_cache_contents contents);

/* ---- Rows: norms, softmax, copies, gathers and the largest elements (docs/rows.md) ---- */

/** Each of the four functions below takes the fields that it names, and refuses the others. */
typedef struct tw_rows_args {
    const char *expression, *expression2; /**< of `out` and `out2`; the second sees the first's names */
    const tw_input *inputs;
    int input_count;
    int k;
    const int *axis; /**< along which rows lie, from the end if negative; by default the last */
    const tw_tensor *x, *table, *indices;
    const tw_tensor *out, *out2;

    /** As in tw_args. */
    tw_device *device;
    void *stream;
    bool host_memory;
    const char *blueprint;
    void *scratch;
    size_t scratch_size;
    void *(*get_scratch)(void *context, size_t size);
    void *scratch_context;
} tw_rows_args;

/** out = expression(inputs), and perhaps out2 = expression2(inputs). The inputs broadcast, to each other and
 * to the outputs, and one may be an output. Reductions run along `axis`. A result that no longer varies along
 * it goes to an output that lacks that axis, or has it with extent 1.
 *
 *     tw_evaluate(&(tw_rows_args){"x * rsqrt(mean(x * x) + 1e-5)", .inputs = &x, .input_count = 1, .out =
 * &y});
 *
 * These functions are queued and captured as tw_matmul() is. */
TW_API tw_status tw_evaluate(const tw_rows_args *args, tw_sizes sizes);
/** out = table[indices], where `table` may be quantized. An index of -1 gives zeros. Any other outside the
 * table is refused on the CPU, and on a GPU gives NaN, or 0 in a type that has none. */
TW_API tw_status tw_take(const tw_rows_args *args, tw_sizes sizes);
/** table[indices] = x. Of equal indices the last wins, and -1 writes nothing. Any other outside the table is
 * refused on the CPU, and on a GPU writes nothing. */
TW_API tw_status tw_put(const tw_rows_args *args, tw_sizes sizes);
/** The `k` largest of `x` along `axis` go to `out`, largest first, and their indices to `out2`. Of equal
 * values the first comes first, and a NaN is the largest. k is at most 64. */
TW_API tw_status tw_top_k(const tw_rows_args *args, tw_sizes sizes);

typedef enum tw_rows_function { TW_EVALUATE, TW_TAKE, TW_PUT, TW_TOP_K } tw_rows_function;

/** Writes the usual type of `out` (`output` is 0) or `out2` (1), and the rank and shape that the rest of
 * `args` give it. */
TW_API tw_status tw_rows_result(tw_rows_function function, const tw_rows_args *args, int output,
                                tw_type *type, int *rank, int64_t shape[TW_MAX_RANK], tw_sizes sizes);
/** As tw_plan_create(), tw_plan_run() and tw_tune(). */
TW_API tw_status tw_rows_plan_create(tw_rows_function function, const tw_rows_args *args, tw_plan **plan,
                                     tw_sizes sizes);
TW_API tw_status tw_rows_plan_run(tw_rows_function function, const tw_plan *plan, const tw_rows_args *args,
                                  tw_sizes sizes);
TW_API tw_status tw_rows_tune(tw_rows_function function, const tw_rows_args *args, const tw_tuning *tuning,
                              tw_sizes sizes);

/* ---- Attention (docs/attention.md) ---- */

enum { TW_MAX_ATTENTION_INPUTS = 16 };

/** out = softmax(scale * q k') v, for each sequence and head. `q`, `k`, `v` and `out` are required. */
typedef struct tw_attention_args {
    /** q is [batch, heads, queries, d], in f16, bf16 or f32. k is [batch, kv_heads, keys, d] and v is [batch,
     * kv_heads, keys, dv], in q's type or e4m3. kv_heads divides heads, and d and dv are at most 256. */
    const tw_tensor *q, *k, *v;
    const tw_tensor *out; /**< [batch, heads, queries, dv]; zeros for a query that sees no key */
    const tw_tensor *lse; /**< f32 [batch, heads, queries]: the logarithm of each softmax's denominator */
    const tw_tensor *d_out, *dq, *dk, *dv; /**< gradients, shaped as `out`, `q`, `k` and `v` are */

    tw_scalar scale; /**< by default 1 / sqrt(d). A new value plans anew, and compiles nothing */
    /** Expressions over `acc` (the scaled score), `row`, `col`, `head`, `batch` and the inputs, which
     * broadcast to [batch, heads, queries, keys]. `score` replaces `acc`, and a key is seen where `mask` is
     * not 0. `row` is counted so that a sequence's last query meets its last key. */
    const char *score, *mask;
    const tw_input *inputs;
    int input_count;
    bool causal;          /**< adds "col <= row" to the mask */
    bool batch_invariant; /**< a query's bits depend neither on its batch, nor on the other queries */

    /** Lists of i32, in the device's memory, which are read as the work runs. A bad entry is refused on the
     * CPU, and on a GPU gives NaN. */
    const tw_tensor *q_lengths, *k_lengths; /**< [batch]; outputs past a length are zeros */
    /** [batch + 1], rising from 0: that side's sequences lie one after another, and it has no batch axis. */
    const tw_tensor *q_starts, *k_starts;
    /** [batch, n]: k and v are pools [pages, kv_heads, page size, d], and these are each sequence's pages. */
    const tw_tensor *pages;

    /** As in tw_args. */
    tw_device *device;
    void *stream;
    bool host_memory;
    const char *blueprint;
    void *scratch;
    size_t scratch_size;
    void *(*get_scratch)(void *context, size_t size);
    void *scratch_context;
} tw_attention_args;

/** Writes `out`, and `lse` if it is set. It is queued and captured as tw_matmul() is.
 *
 *     tw_attention(&(tw_attention_args){.q = &q, .k = &k, .v = &v, .out = &y, .causal = true}); */
TW_API tw_status tw_attention(const tw_attention_args *args, tw_sizes sizes);
/** Writes `dq`, `dk` and `dv`, from `d_out` and the forward pass's `out`, `lse` and other arguments. `d_out`
 * has q's type. It takes no `pages`. */
TW_API tw_status tw_attention_backward(const tw_attention_args *args, tw_sizes sizes);

/** As tw_plan_create(), tw_plan_run() and tw_tune(); for the backward pass if `d_out` is set. */
TW_API tw_status tw_attention_plan_create(const tw_attention_args *args, tw_plan **plan, tw_sizes sizes);
TW_API tw_status tw_attention_plan_run(const tw_plan *plan, const tw_attention_args *args, tw_sizes sizes);
TW_API tw_status tw_attention_tune(const tw_attention_args *args, const tw_tuning *tuning, tw_sizes sizes);

/* ---- The CPU (docs/cpu.md) ---- */

/** Must call task(context, i) once for each i < count, on any threads, and return when all have returned. */
typedef void tw_parallel_for(void *pool, int count, void (*task)(void *context, int index), void *context);

/** Later products on the CPU use at most `count` threads, the caller's among them. 0 is the default:
 * TILEWRIGHT_NUM_THREADS, or else the cores that affinity and the cgroup's quota allow. The threads are the
 * library's own if `parallel_for` is NULL. No result depends on any of this. */
TW_API tw_status tw_set_threads(int count, tw_parallel_for *parallel_for, void *pool);
TW_API int tw_thread_count(void);

/** Copies `b` [..., k, n], in host memory, into the layout that the CPU can multiply without packing it.
 * `*packed` is an ordinary tensor of the same type and shape. One free() releases it and its data. */
TW_API tw_status tw_pack_weights(const tw_tensor *b, tw_tensor **packed, tw_sizes sizes);

/* ---- Quantized tensors ---- */

/* Either operand of tw_matmul() may be quantized. Its format is one of the names
 *
 *     q4g128  q8  nf4  mxfp4  mxfp8  nvfp4  fp8-block
 *
 * or keys such as "codes=i4 scale=f16 group=32", or a name and then keys, or a GGUF type such as "Q4_K",
 * whose bytes are read as they lie in the file. Every format is read on every device, and by every later
 * release. docs/quantization.md has the keys and the layouts. */

enum {
    TW_FORMAT_SIZE = 128, /**< bytes that hold any format, with its closing zero */
    TW_HEADER_SIZE = 512  /**< bytes of a stored tensor's header */
};

/** Writes the format that holds the same values as `format`, in the order that `device` reads fastest. */
TW_API tw_status tw_fastest_format(tw_device *device, const char *format, char fastest[TW_FORMAT_SIZE]);
/** The type in which to keep what `device` will multiply by weights of this format, with TW_PRECISION_FAST.
 * It is bf16 where f32 would first be converted to that. Otherwise it is f32, as it is for a NULL or unknown
 * format. */
TW_API tw_type tw_fastest_type(tw_device *device, const char *format);
/** Takes `weights`, quantized or not, from host memory to `device`, in the format that it reads fastest. That
 * is written to `format`, and the tensor's `data`, `offset`, `format` and `size` are changed to match. If the
 * device can use them as they lie, `data` stays and nothing is copied. Otherwise it is a new buffer, yours to
 * tw_release(), and the host's memory is no longer needed. */
TW_API tw_status tw_place_weights(tw_device *device, void *stream, tw_tensor *weights,
                                  char format[TW_FORMAT_SIZE], tw_sizes sizes);
/** The `size` that a tensor of this format and shape has. Its memory must be aligned to 16 bytes, or to 2 in
 * GGUF's own order. */
TW_API tw_status tw_quantized_size(const tw_tensor *tensor, size_t *size, tw_sizes sizes);

/** How the tensors given to tw_import() are laid out, for a matrix of n rows that is quantized along k. */
typedef enum tw_convention {
    /** Codes are bytes [n, k * bits / 8], the first code in the low bits. Scales and u8 zeros have an entry
     * for each block. */
    TW_FROM_ROWS,
    /** `from` is qweight, i32 [k * bits / 32, n]; `zeros` is qzeros, i32 [groups, n * bits / 32]; scales are
     * [groups, n]. Version 1, whose checkpoint_format is "gptq", subtracts a word of ones (0x11111111 for 4
     * bits) from each word of zeros, so that a zero point of 0 borrows from the next. */
    TW_FROM_GPTQ_V1,
    TW_FROM_GPTQ_V2,
    TW_FROM_AWQ,             /**< the GEMM layout: likewise, but qweight is [k, n / 8] */
    TW_FROM_GPTQ_V1_BY_FIELD /**< version 1 from a writer that subtracts from each zero on its own */
} tw_convention;

typedef struct tw_quantize_args {
    const tw_tensor *from, *to;

    /** For tw_import() alone. Each tensor is given if the format has that part, and has to's batch axes. */
    tw_convention convention;
    const tw_tensor *scales, *zeros;
    const tw_tensor *group_index;  /**< integers [k]: each column's group */
    const tw_tensor *tensor_scale; /**< a float for each matrix, or one for all; kept as f32 */

    /** As in tw_args. */
    tw_device *device;
    void *stream;
    bool host_memory;
} tw_quantize_args;

/** Rounds floats to the nearest values of to's format. It waits for the stream, to refuse a NaN or an
 * infinity before it writes. `from` may also be quantized, in a format that differs only in order: nothing is
 * lost. */
TW_API tw_status tw_quantize(const tw_quantize_args *args, tw_sizes sizes);
/** Writes the values of `from` as f32, f16 or bf16. */
TW_API tw_status tw_dequantize(const tw_quantize_args *args, tw_sizes sizes);
/** Gathers codes (`from`) and scales that were made elsewhere into `to`, without loss. It waits for the
 * stream. */
TW_API tw_status tw_import(const tw_quantize_args *args, tw_sizes sizes);

/* ---- Files ---- */

/* Paths are UTF-8 on Windows too. After TW_ERR_FILE from a call that takes one, errno has the system's
 * reason, or 0 for a damaged file. */

/** Writes `header` and then `data`, either of which may be empty, as the file at `path`. A regular file is
 * replaced in one step and synced to disk, so a failure leaves the earlier one whole. It keeps its mode, and
 * symbolic links are followed. A pipe, a device or an open descriptor (/dev/stdout) is written to. */
TW_API tw_status tw_write_file(const char *path, const void *header, size_t header_size, const void *data,
                               size_t size);

/** Stores a quantized tensor that is in `device`'s memory, by tw_write_file(): TW_HEADER_SIZE bytes that
 * describe it and hold its checksum, and then its `size` bytes. It waits for the stream. */
TW_API tw_status tw_save_quantized(const char *path, const tw_tensor *tensor, tw_device *device, void *stream,
                                   tw_sizes sizes);
/** Reads a stored tensor into host memory, and checks it. One free() releases `*tensor` and its data. */
TW_API tw_status tw_load_quantized(const char *path, tw_tensor **tensor, tw_sizes sizes);

/** Describes the tensor that is stored at the start of `bytes`, such as a mapped file. Its `data`, `shape`
 * and `format` point into them. They must be in host memory and aligned to 16, and are read to check them.
 * Damage, or a cut, is TW_ERR_FILE. */
TW_API tw_status tw_read_header(const void *bytes, size_t size, tw_tensor *tensor, tw_sizes sizes);
/** A header for a program that writes the data itself. The data is not read, and may be anywhere, so this
 * header has no checksum of it: tw_save_quantized() is safer. */
TW_API tw_status tw_write_header(const tw_tensor *tensor, void *header, tw_sizes sizes);

/* ---- Struct sizes ---- */

static inline tw_sizes tw_header_sizes(void) {
    /* How many sizes follow, then each struct that can grow. Entries are only ever appended. */
    static const uint32_t sizes[] = {10,
                                     sizeof(tw_tensor),
                                     sizeof(tw_input),
                                     sizeof(tw_convolution),
                                     sizeof(tw_args),
                                     sizeof(tw_kernel_args),
                                     sizeof(tw_tuning),
                                     sizeof(tw_quantize_args),
                                     sizeof(tw_rows_args),
                                     sizeof(tw_attention_args),
                                     sizeof(tw_alternative)};
    return sizes;
}

#define tw_matmul(...) tw_matmul(__VA_ARGS__, tw_header_sizes())
#define tw_conv(...) tw_conv(__VA_ARGS__, tw_header_sizes())
#define tw_result_shape(...) tw_result_shape(__VA_ARGS__, tw_header_sizes())
#define tw_plan_create(...) tw_plan_create(__VA_ARGS__, tw_header_sizes())
#define tw_plan_run(...) tw_plan_run(__VA_ARGS__, tw_header_sizes())
#define tw_tune(...) tw_tune(__VA_ARGS__, tw_header_sizes())
#define tw_kernel(...) tw_kernel(__VA_ARGS__, tw_header_sizes())
#define tw_kernel_tune(...) tw_kernel_tune(__VA_ARGS__, tw_header_sizes())
#define tw_evaluate(...) tw_evaluate(__VA_ARGS__, tw_header_sizes())
#define tw_take(...) tw_take(__VA_ARGS__, tw_header_sizes())
#define tw_put(...) tw_put(__VA_ARGS__, tw_header_sizes())
#define tw_top_k(...) tw_top_k(__VA_ARGS__, tw_header_sizes())
#define tw_rows_result(...) tw_rows_result(__VA_ARGS__, tw_header_sizes())
#define tw_rows_plan_create(...) tw_rows_plan_create(__VA_ARGS__, tw_header_sizes())
#define tw_rows_plan_run(...) tw_rows_plan_run(__VA_ARGS__, tw_header_sizes())
#define tw_rows_tune(...) tw_rows_tune(__VA_ARGS__, tw_header_sizes())
#define tw_attention(...) tw_attention(__VA_ARGS__, tw_header_sizes())
#define tw_attention_backward(...) tw_attention_backward(__VA_ARGS__, tw_header_sizes())
#define tw_attention_plan_create(...) tw_attention_plan_create(__VA_ARGS__, tw_header_sizes())
#define tw_attention_plan_run(...) tw_attention_plan_run(__VA_ARGS__, tw_header_sizes())
#define tw_attention_tune(...) tw_attention_tune(__VA_ARGS__, tw_header_sizes())
#define tw_pack_weights(...) tw_pack_weights(__VA_ARGS__, tw_header_sizes())
#define tw_place_weights(...) tw_place_weights(__VA_ARGS__, tw_header_sizes())
#define tw_quantized_size(...) tw_quantized_size(__VA_ARGS__, tw_header_sizes())
#define tw_quantize(...) tw_quantize(__VA_ARGS__, tw_header_sizes())
#define tw_dequantize(...) tw_dequantize(__VA_ARGS__, tw_header_sizes())
#define tw_import(...) tw_import(__VA_ARGS__, tw_header_sizes())
#define tw_save_quantized(...) tw_save_quantized(__VA_ARGS__, tw_header_sizes())
#define tw_load_quantized(...) tw_load_quantized(__VA_ARGS__, tw_header_sizes())
#define tw_write_header(...) tw_write_header(__VA_ARGS__, tw_header_sizes())
#define tw_read_header(...) tw_read_header(__VA_ARGS__, tw_header_sizes())

#ifdef __cplusplus
}
#endif
#endif
