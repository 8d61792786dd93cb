cmake_minimum_required(VERSION 3.16)
project(edgekit_hostile_clouds C)

add_subdirectory(../../../runtime core)
add_executable(hostile_clouds hostile_clouds.c)
target_include_directories(hostile_clouds PRIVATE ../../../runtime/src)
target_link_libraries(hostile_clouds PRIVATE edgekit::core)
add_executable(hostile_streams hostile_streams.c)
target_link_libraries(hostile_streams PRIVATE edgekit::core)
