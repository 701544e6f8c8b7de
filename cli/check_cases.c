/* What the command check computes. Nearly every case compiles a kernel for each routine, so they are few.
 * Their sides fill no whole number of tiles. */
#include "check.h"

static const exact_format Q4 = {"q4g128", -8, 7, 1, 128}, Q8 = {"q8", -127, 127, 1, 1 << 30};
static const exact_format MXFP4 = {"mxfp4", -4, 4, 1, 32};
static const exact_format FP8_ROWS = {"fp8-block rows=1", -7, 7, 1, 128},
                          FP8 = {"fp8-block", -7, 7, 128, 128};

static const conv_layer DENSE = {64, 72, 9, 11, 3, 1, 1}, STRIDED = {32, 40, 11, 9, 3, 2, 1};
static const conv_layer STEM = {3, 40, 21, 25, 7, 2, 1};
static const conv_layer DEPTHWISE = {40, 40, 10, 17, 3, 1, 40}, GROUPED = {40, 40, 9, 17, 3, 1, 5};

#define MNK(rows, cols, depth) .m = (rows), .n = (cols), .k = (depth)
#define NT .orders = {ROW_MAJOR, TRANSPOSED}
#define TN .orders = {TRANSPOSED, ROW_MAJOR}
#define TT .orders = {TRANSPOSED, TRANSPOSED}
#define NHWC .orders = {CHANNELS_LAST, CHANNELS_LAST}

/* clang-format off */
const check_case CHECK_CASES[] = {
    {"f32",                   {TW_F32,  TW_F32,  TW_F32},  MNK( 70,  50,    96)},
    {"f32, large",            {TW_F32,  TW_F32,  TW_F32},  MNK(520, 516,   392), TN},
    {"f64",                   {TW_F64,  TW_F64,  TW_F64},  MNK( 70,  74,    90), TT},
    {"tf32",                  {TW_TF32, TW_TF32, TW_F32},  MNK(136,  72,   100), NT},
    {"f16, odd sides",        {TW_F16,  TW_F16,  TW_F16},  MNK(133, 147,   101)},
    {"bf16, large",           {TW_BF16, TW_BF16, TW_BF16}, MNK(520, 776,   328), NT},
    {"bf16, one row",         {TW_BF16, TW_BF16, TW_F32},  MNK(  1, 200,  1032), NT},
    {"f16, a batch",          {TW_F16,  TW_F16,  TW_F32},  MNK( 40,  24,    56), .batch = 37, TN},
    {"fp8",                   {TW_E4M3, TW_E5M2, TW_BF16}, MNK(136, 144,   272), NT},
    {"i8",                    {TW_I8,   TW_I8,   TW_I32},  MNK(136, 144,   272), NT},
    {"u8 by i8, fused",       {TW_U8,   TW_I8,   TW_F32},  MNK( 72,  80,   144), .is_fused = true},
    {"i16",                   {TW_I16,  TW_I16,  TW_I64},  MNK( 37,  41,    43)},
    {"bf16, fused",           {TW_BF16, TW_BF16, TW_BF16}, MNK(136, 152,    72), NT, .is_fused = true},
    {"f16, split k, fused",   {TW_F16,  TW_F16,  TW_F32},  MNK( 40,  48,  2056), NT, .is_fused = true, .keys = "split=4"},
    {"bf16, a long sum",      {TW_BF16, TW_BF16, TW_F32},  MNK(  8,  24, 33000), NT, .keys = "split=1"},
    {"q4g128 weights",        {TW_BF16, TW_NONE, TW_F32},  MNK(  9, 200,   384), .formats = {NULL, &Q4}},
    {"q8 weights",            {TW_F32,  TW_NONE, TW_F32},  MNK(  3,  70,   136), .formats = {NULL, &Q8}},
    {"mxfp4 weights",         {TW_F16,  TW_NONE, TW_F32},  MNK( 50,  72,   288), .formats = {NULL, &MXFP4}},
    {"fp8 in blocks",         {TW_NONE, TW_NONE, TW_F32},  MNK( 72, 200,   256), .formats = {&FP8_ROWS, &FP8}},
    {"convolution, fused",    {TW_BF16, TW_BF16, TW_BF16}, .layer = &DENSE, NHWC, .is_fused = true},
    {"3 channels, first",     {TW_F16,  TW_F16,  TW_F32},  .layer = &STEM},
    {"transposed",            {TW_F32,  TW_F32,  TW_F32},  .layer = &DENSE, .pass = TW_CONV_TRANSPOSED},
    {"strided data gradient", {TW_F16,  TW_F16,  TW_F32},  .layer = &STRIDED, NHWC, .pass = TW_CONV_BACKWARD_DATA},
    {"weight gradient",       {TW_BF16, TW_BF16, TW_F32},  .layer = &DENSE, NHWC, .pass = TW_CONV_BACKWARD_WEIGHT},
    {"groups of 8",           {TW_F16,  TW_F16,  TW_F16},  .layer = &GROUPED, NHWC},
    {"depthwise",             {TW_F32,  TW_F32,  TW_F32},  .layer = &DEPTHWISE, NHWC},
    {"depthwise gradient",    {TW_F16,  TW_F16,  TW_F32},  .layer = &DEPTHWISE, NHWC, .pass = TW_CONV_BACKWARD_WEIGHT},
    {"experts",               {TW_BF16, TW_BF16, TW_F32},  MNK( 37,  72,   136), .batch = 5, NT, .kind = EXPERTS_CASE},
    {"rows, two reductions",  {TW_BF16, TW_F32,  TW_F32},  MNK( 19, 1000,    0), .kind = ROWS_CASE},
    {"attention, causal",     {TW_BF16, TW_BF16, TW_BF16}, MNK( 70, 200,    64), .batch = 3, .kind = ATTENTION_CASE},
};
/* clang-format on */

const size_t CHECK_CASE_COUNT = COUNT(CHECK_CASES);
