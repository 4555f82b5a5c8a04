"""Stencils, pairwise sums and histograms. The pairwise ones are bound by arithmetic, not by copy speed.

Missing values come as a fill value, since the check also compares inputs.
"""

import math

import torch
import torch.nn.functional as F

from registry import fp32, randn, tokens, workload


def fp64(*shape):
    return randn(*shape, dtype=torch.float64)


@workload("stencil", (4096, 4096))
def jacobi_2d_in_place_fp64(rows, width):
    def fn(a, b):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
        return a

    return fn, (fp64(rows, width), fp64(rows, width))


@workload("stencil", (320, 320, 320))
def heat_3d_periodic_fp32(*shape):
    def fn(u):
        around = sum(torch.roll(u, shift, axis) for axis in range(3) for shift in (-1, 1))
        return u + 0.1 * (around - 6 * u)

    return fn, (fp32(*shape),)


@workload("stencil", (384, 384, 160))
def horizontal_diffusion_fp32(i, j, k):
    def fn(u, coeff):
        lap = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
        fx = torch.where(fx * (u[2:-1, 2:-2] - u[1:-2, 2:-2]) > 0, 0, fx)
        fy = lap[1:-1, 1:] - lap[1:-1, :-1]
        fy = torch.where(fy * (u[2:-2, 2:-1] - u[2:-2, 1:-2]) > 0, 0, fy)
        return u[2:-2, 2:-2] - coeff * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])

    return fn, (fp32(i + 4, j + 4, k), 0.025 * fp32(i, j, k).abs())


@workload("stencil", (4096, 4096, 9))
def separable_blur_fp32(rows, width, taps):
    def fn(image, w):
        r = taps // 2
        padded = F.pad(image[None], (r, r, r, r), mode="reflect")[0]
        across = sum(w[t] * padded[:, t : t + width] for t in range(taps))
        return sum(w[t] * across[t : t + rows] for t in range(taps))

    return fn, (fp32(rows, width), fp32(taps).softmax(0))


def black_scholes(spot, strike, years, rate=0.02, vol=0.3):
    root = years.sqrt()
    d1 = (torch.log(spot / strike) + (rate + 0.5 * vol * vol) * years) / (vol * root)
    d2 = d1 - vol * root
    n1, n2 = (0.5 * (1 + torch.erf(d / math.sqrt(2))) for d in (d1, d2))
    density = torch.exp(-0.5 * d1 * d1) / math.sqrt(2 * math.pi)
    discounted = strike * torch.exp(-rate * years)
    return spot * n1 - discounted * n2, n1, density / (spot * vol * root), spot * density * root


@workload("pointwise", (16000000,))
def black_scholes_greeks_fp64(n):
    return black_scholes, (
        50 + 50 * fp64(n).sigmoid(),
        50 + 50 * fp64(n).sigmoid(),
        0.1 + 2 * fp64(n).sigmoid(),
    )


@workload("pairwise", (10000, 10000, 3))
def gaussian_kernel_sum_fp32(n, m, dim):
    def fn(x, y, b):
        squared = ((x[:, None, :] - y[None, :, :]) ** 2).sum(-1)
        return (torch.exp(-squared / 0.5) * b).sum(1)

    return fn, (fp32(n, dim), fp32(m, dim), fp32(m).abs())


@workload("pairwise", (1000000, 64, 3), (100000, 128, 32))
def kmeans_assign_fp32(n, k, dim):
    def fn(points, centres):
        return tuple(((points[:, None, :] - centres[None]) ** 2).sum(-1).min(1))

    centres = fp32(k, dim)
    centres[:, 0] = torch.arange(k, device=centres.device)
    return fn, (centres[tokens(k, n)] + 0.05 * fp32(n, dim), centres)


@workload("pairwise", (8192,))
def nbody_forces_fp32(n):
    def fn(position, mass):
        d = position[None, :, :] - position[:, None, :]
        inverse_cube = ((d * d).sum(-1) + 0.01) ** -1.5
        return (d * (inverse_cube * mass)[..., None]).sum(1)

    return fn, (fp32(n, 3), fp32(n).abs())


@workload("matvec", (8192, 8192))
def atax_fp32(rows, width):
    return lambda a, x: (a * (a * x).sum(1)[:, None]).sum(0), (fp32(rows, width), fp32(width))


@workload("matvec", (6000,))
def gemver_fp64(n):
    def fn(a, u1, v1, u2, v2, y, z):
        a = a + u1[:, None] * v1 + u2[:, None] * v2
        x = 1.2 * (a * y[:, None]).sum(0) + z
        return a, x, 1.5 * (a * x).sum(1)

    return fn, (fp64(n, n), *(fp64(n) for _ in range(6)))


@workload("column", (200000, 200))
def nan_column_statistics_fp32(rows, width):
    def fn(raw):
        x = torch.where(raw == -9999, math.nan, raw)
        count, mean = (~x.isnan()).sum(0), x.nanmean(0)
        std = (((x - mean) ** 2).nansum(0) / (count - 1)).sqrt()
        return count, mean, std, x.nan_to_num(-math.inf).amax(0)

    return fn, ((fp32(rows, width) + 3).masked_fill(tokens(10, rows, width) == 0, -9999),)


@workload("scatter", (10000000, 256), (10000000, 65536))
def weighted_histogram_fp32(n, bins):
    def fn(x, w):
        index = ((x + 4) * (bins / 8)).floor().long().clamp(0, bins - 1)
        return torch.zeros(bins, dtype=w.dtype, device=w.device).index_add(0, index, w)

    return fn, (fp32(n), fp32(n))
