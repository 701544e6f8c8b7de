#include <tilewright.h>

int main() {
    double x[3] = {1, 2, 3}, dot = 0;
    const int64_t length = 3;
    tw_tensor in{}, out{};
    in.data = x;
    in.rank = 1;
    in.shape = &length;
    out.data = &dot;
    in.type = out.type = TW_F64;
    tw_args args{};
    args.a = args.b = &in;
    args.out = &out;
    return tw_matmul(&args) != TW_OK || dot != 14;
}
