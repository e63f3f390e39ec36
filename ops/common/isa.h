// The instruction set that kernels and samplers use, chosen at run time.
#pragma once

namespace distgnn {

enum class Isa { portable, avx2, avx512 };

// The widest set that this CPU runs. avx2 includes FMA, F16C and BMI2; avx512 is F, BW, DQ and VL.
Isa best_isa();

// best_isa(), unless set_isa() lowered it.
Isa active_isa();

// Throws std::invalid_argument above best_isa().
void set_isa(Isa isa);

}  // namespace distgnn
