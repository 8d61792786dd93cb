# find_package(edgekit PATHS <bundle>) gives the targets edgekit::shared and edgekit::static.
find_package(Threads REQUIRED)
if(NOT TARGET edgekit::shared)
  add_library(edgekit::shared SHARED IMPORTED)
  add_library(edgekit::static STATIC IMPORTED)
  set_target_properties(edgekit::shared PROPERTIES IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libedgekit.so")
  set_target_properties(edgekit::static PROPERTIES IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libedgekit.a"
                                                   INTERFACE_LINK_LIBRARIES "Threads::Threads;m")
  set_target_properties(edgekit::shared edgekit::static PROPERTIES INTERFACE_INCLUDE_DIRECTORIES
                                                                   "${CMAKE_CURRENT_LIST_DIR}")
endif()
