#pragma once

/// Elementary functions made of IEEE additions, multiplications and divisions alone. Hosts have different versions
/// of libm, which round differently; these give the same bits everywhere, good to about 1e-13.
namespace lockstep::exact {

double exp(double x);

/// For positive, finite `x`.
double log(double x);

struct SineCosine {
  double sine;
  double cosine;
};

/// For angles up to about 1e9 radians.
SineCosine sine_cosine(double angle);

}  // namespace lockstep::exact
