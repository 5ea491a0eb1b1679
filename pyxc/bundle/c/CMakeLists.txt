# Written by `pyxc bundle`. An app adds this folder with add_subdirectory, and links to `model`.
cmake_minimum_required(VERSION 3.21)
project(model LANGUAGES C)

find_package(Threads REQUIRED)
add_library(model model.c model_kernels.o)
target_compile_features(model PRIVATE c_std_99)
target_include_directories(model PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(model PRIVATE Threads::Threads m)
set_target_properties(model PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(run run.c)
  target_link_libraries(run PRIVATE model)
  if(NOT EXISTS "${CMAKE_CURRENT_BINARY_DIR}/model.weights")
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/model.weights"
         "${CMAKE_CURRENT_BINARY_DIR}/model.weights" SYMBOLIC)
  endif()
endif()
