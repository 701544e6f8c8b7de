#include <stdio.h>
#include <tilewright.h>

int main(void) {
    float x[4] = {1, 2, 3, 4}, y[4];
    const int64_t shape[] = {2, 2};
    const tw_tensor in = {.data = x, .type = TW_F32, .rank = 2, .shape = shape};
    const tw_tensor out = {.data = y, .type = TW_F32, .rank = 2, .shape = shape};
    if (tw_matmul(&(tw_args){.a = &in, .b = &in, .out = &out, .epilogue = "acc + 1"}) == TW_OK)
        return !(y[0] == 8 && y[1] == 11 && y[2] == 16 && y[3] == 23);
    puts(tw_last_error());
    return 1;
}
