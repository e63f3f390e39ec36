target_sources(_native PRIVATE ops/common/buffer.cpp ops/common/pool.cpp)
