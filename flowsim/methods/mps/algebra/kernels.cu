// The element-wise steps of the MPS, for CUDA and HIP. Shapes, strides and precisions are arguments, so this
// one small module replaces the dozens of kernels that array expressions would compile on a first run.
// Each thread owns whole elements of the output, and sums in a fixed order.

typedef long long Index;

#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define EACH(item, total)                                                         \
    for (Index item = blockIdx.x * (Index)blockDim.x + threadIdx.x; item < total; \
         item += gridDim.x * (Index)blockDim.x)

// target = source * factor * scales, over views of four dimensions. Strides count elements; `scales` may be null.
KERNEL assign(void* target, Index target_is_single, Index t0, Index t1, Index t2, Index t3,
              const void* source, Index source_is_single, Index s0, Index s1, Index s2, Index s3,
              const double* scales, Index w0, Index w1, Index w2, Index w3, double factor,
              Index n1, Index n2, Index n3, Index total) {
    EACH(item, total) {
        const Index i3 = item % n3, row = item / n3;
        const Index i2 = row % n2, plane = row / n2;
        const Index i1 = plane % n1, i0 = plane / n1;
        const Index from = i0 * s0 + i1 * s1 + i2 * s2 + i3 * s3;
        const Index to = i0 * t0 + i1 * t1 + i2 * t2 + i3 * t3;
        const double scale = scales ? factor * scales[i0 * w0 + i1 * w1 + i2 * w2 + i3 * w3] : factor;
        double2 value;
        if (source_is_single) {
            const float2 narrow = ((const float2*)source)[from];
            value = make_double2(scale * narrow.x, scale * narrow.y);
        } else {
            const double2 wide = ((const double2*)source)[from];
            value = make_double2(scale * wide.x, scale * wide.y);
        }
        if (target_is_single) {
            ((float2*)target)[to] = make_float2((float)value.x, (float)value.y);
        } else {
            ((double2*)target)[to] = value;
        }
    }
}

// out[g, l, p, r] = sum over q of gates[g, p, q] * stack[g, l, q, r]
KERNEL mix(double2* out, const double2* gates, const double2* stack, Index left, Index side, Index right,
           Index total) {
    EACH(item, total) {
        const Index row = item / right, p = row % side;
        const double2* entries = gates + (row / side / left * side + p) * side;
        const double2* column = stack + item - p * right;
        double real = 0, imaginary = 0;
        for (Index q = 0; q < side; ++q) {
            const double2 a = entries[q], b = column[q * right];
            real += a.x * b.x - a.y * b.y;
            imaginary += a.x * b.y + a.y * b.x;
        }
        out[item] = make_double2(real, imaginary);
    }
}

// `parts` partial sums of each row's squared magnitudes, which the host adds up.
KERNEL row_weights(double* out, const double2* rows, Index length, Index parts, Index total) {
    EACH(item, total) {
        const double2* row = rows + item / parts * length;
        double sum = 0;
        for (Index k = item % parts; k < length; k += parts) {
            sum += row[k].x * row[k].x + row[k].y * row[k].y;
        }
        out[item] = sum;
    }
}

// out[i, :] = rows[indices[i], :] * scales[i]
KERNEL take(double2* out, const double2* rows, const Index* indices, const double* scales, Index length,
            Index total) {
    EACH(item, total) {
        const Index row = item / length;
        const double2 value = rows[indices[row] * length + item % length];
        out[item] = make_double2(value.x * scales[row], value.y * scales[row]);
    }
}
