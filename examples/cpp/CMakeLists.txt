cmake_minimum_required(VERSION 3.21)
project(similarity LANGUAGES CXX)

set(BUNDLE "" CACHE PATH "The folder of a sentence encoder's bundle, whose name is encoder")
add_subdirectory("${BUNDLE}" encoder)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(similarity similarity.cpp)
target_compile_features(similarity PRIVATE cxx_std_17)
target_link_libraries(similarity PRIVATE encoder OpenMP::OpenMP_CXX)
