// The two functions of libdevice that the C library lacks.
#pragma once

namespace fusewright::simulator {

double inverse_erf(double y);
double inverse_erfc(double y);

}  // namespace fusewright::simulator
