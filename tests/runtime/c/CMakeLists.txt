cmake_minimum_required(VERSION 3.16)
project(edgekit_hostile_clouds C)

add_subdirectory(../../../runtime core)
foreach(program hostile_clouds hostile_streams hostile_voxels racing)
  add_executable(${program} ${program}.c)
  target_include_directories(${program} PRIVATE ../../../runtime/src)
  target_link_libraries(${program} PRIVATE edgekit::core)
endforeach()
