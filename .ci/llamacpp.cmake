# Shortens the compile of llama-cpp-python for CI. Read when llama.cpp's own project starts.

# The helpers of llama.cpp's command-line tools, which the Python package builds but never loads.
set(LLAMA_BUILD_COMMON OFF)
# All the arithmetic is in ggml, which stays optimised. This library only lays out the graphs.
cmake_language(DEFER CALL target_compile_options llama PRIVATE -O0)
