find_package(OpenMP REQUIRED COMPONENTS CXX)

set(sparse ${CMAKE_CURRENT_LIST_DIR})
target_sources(_native PRIVATE
  ${sparse}/../bind/slots.cpp
  ${sparse}/../bind/sparse.cpp
  ${sparse}/bins.cpp
  ${sparse}/coalesce.cpp
  ${sparse}/dropout.cpp
  ${sparse}/entries.cpp
  ${sparse}/own_entries.cpp
  ${sparse}/rectified.cpp
  ${sparse}/rectified_gradients.cpp
  ${sparse}/row_order.cpp
  ${sparse}/runtime.cpp
  ${sparse}/sddmm.cpp
  ${sparse}/shift_rows.cpp
  ${sparse}/slots.cpp
  ${sparse}/sort.cpp
  ${sparse}/spmm_coo.cpp
  ${sparse}/spmm_csr.cpp
  ${sparse}/spmm_narrow.cpp
  ${sparse}/winners.cpp)
target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
set_source_files_properties(${sparse}/bins.cpp ${sparse}/slots.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;-fno-math-errno")

# The kernels are compiled once for each instruction set. They fuse a multiply and an add only where they ask to.
function(add_sparse_kernels isa)
  add_library(sparse_${isa} OBJECT ${sparse}/kernels/table.cpp)
  target_include_directories(sparse_${isa} PRIVATE ${sparse}/..)
  target_compile_definitions(sparse_${isa} PRIVATE DISTGNN_KERNELS=${isa}_kernels)
  target_compile_options(sparse_${isa} PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(_native PRIVATE $<TARGET_OBJECTS:sparse_${isa}>)
endfunction()

add_sparse_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_sparse_kernels(avx2 -mavx2 -mfma -mf16c -mbmi)
  add_sparse_kernels(avx512 -mavx2 -mfma -mf16c -mbmi -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
