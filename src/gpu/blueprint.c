#include "gpu/blueprint.h"

#define NAMES(function, ...)                                                                                 \
    static const char *function(int value) { return (const char *const[]){__VA_ARGS__}[value]; }

NAMES(tile_name, "fma", "matrix", "mma", "wgmma")
NAMES(major_name, "k", "mn")
NAMES(loader_name, "plain", "async", "tma")
NAMES(layout_name, "strided", "row_major", "col_major", "ordered", "tma")
const char *tw_routine_name(int routine) {
    return (const char *const[]){
        "tiled", "specialized", "skinny", "direct",    "few_rows",        "fill", "rows", "map",
        "take",  "put",         "top_k",  "attention", "hopper_attention"}[routine];
}
static const char *type_name(int value) { return tw_type_name((tw_type)value); }

#define AT(member) offsetof(tw_blueprint, member)

/* clang-format off */
#define SUPPLY_FIELDS(name, slot)                                                    \
    {name ".type",    AT(of[slot].type),    TW_F16, TW_U64,       type_name},        \
    {name ".parts",   AT(of[slot].parts),   3,      3,            NULL},             \
    {name ".major",   AT(of[slot].major),   0,      TW_MN_MAJOR,  major_name},       \
    {name ".loader",  AT(of[slot].loader),  0,      TW_TMA,       loader_name},      \
    {name ".layout",  AT(of[slot].layout),  0,      TW_TMA_ORDER, layout_name},      \
    {name ".swizzle", AT(of[slot].swizzle), 0,      128,          NULL},             \
    {name ".stages",  AT(of[slot].stages),  1,      32,           NULL},             \
    {name ".vector",  AT(of[slot].vector),  1,      16,           NULL}

static const tw_field FIELDS[] = {
    {"routine",    AT(routine),      0, TW_ROUTINES - 1, tw_routine_name},
    {"tile",       AT(tile),         0, TW_UNIT_KINDS - 1, tile_name},
    {"m",          AT(m),            1, 1024,            NULL},
    {"n",          AT(n),            1, 1024,            NULL},
    {"k",          AT(k),            1, 1024,            NULL},
    {"width",      AT(width),        1, 1024,            NULL},
    {"height",     AT(height),       1, 64,              NULL},
    {"run",        AT(run),          1, 16,              NULL},
    {"strips",     AT(strips),       1, 1024,            NULL},
    {"teams",      AT(teams),        1, 64,              NULL},
    {"pack",       AT(pack),         1, 256,             NULL},
    {"warps_m",    AT(warps_m),      1, 32,              NULL},
    {"warps_n",    AT(warps_n),      1, 32,              NULL},
    {"ping_pong",  AT(ping_pong),    0, 1,               NULL},
    SUPPLY_FIELDS("a", 0),
    SUPPLY_FIELDS("b", 1),
    {"out.vector", AT(out_vector),   1, 16,              NULL},
    {"swap",       AT(swap),         0, 1,               NULL},
    {"fold",       AT(fold),         0, 1,               NULL},
    {"sort",       AT(sort),         0, 1,               NULL},
    {"a.repack",   AT(of[0].repack), 0, 1,               NULL},
    {"b.repack",   AT(of[1].repack), 0, 1,               NULL},
    {"out.repack", AT(out_repack),   0, 1,               NULL},
    {"a.multicast", AT(of[0].multicast), 1, 4,           NULL},
    {"b.multicast", AT(of[1].multicast), 1, 4,           NULL},
    {"band",       AT(band),         1, 1 << 30,         NULL},
    {"split",      AT(split),        1, 4096,            NULL},
    {"cluster",    AT(cluster),      1, 16,              NULL},
};
/* clang-format on */

tw_status tw_parse_blueprint(const char *line, tw_blueprint *blueprint) {
    return tw_parse_fields(FIELDS, TW_COUNT(FIELDS), line, blueprint);
}

void tw_print_blueprint(const tw_blueprint *blueprint, tw_text *text) {
    tw_print_fields(FIELDS, TW_COUNT(FIELDS), blueprint, text);
}

const char *tw_ignored_key(const tw_blueprint *forced, const tw_blueprint *made) {
    return tw_ignored_field(FIELDS, TW_COUNT(FIELDS), forced, made);
}
