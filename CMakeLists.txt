cmake_minimum_required(VERSION 3.18...3.30)
project(distgnn LANGUAGES CXX)

option(DISTGNN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

if(DISTGNN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(DISTGNN_SANITIZE)
endif()

nanobind_add_module(_native NB_STATIC NOMINSIZE ops/bind/module.cpp ops/common/isa.cpp)
target_include_directories(_native PRIVATE ops)
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE Threads::Threads)

# Each part of ops/ adds its own sources to _native.
file(GLOB parts CONFIGURE_DEPENDS ops/*/sources.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()

install(TARGETS _native LIBRARY DESTINATION distgnn)
install(DIRECTORY configs DESTINATION distgnn OPTIONAL)
install(DIRECTORY ops/ DESTINATION distgnn/_sources FILES_MATCHING PATTERN "*.cu" PATTERN "*.cuh" PATTERN "*.h")
