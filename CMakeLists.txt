cmake_minimum_required(VERSION 4.0)
project(Muster VERSION 0.1.0 LANGUAGES C CXX)

option(MUSTER_JOBCTL_ONLY "Build jobctl alone, which needs no LibTorch")
set(MUSTER_CHARTS "" CACHE PATH "The prefix of environments/charts.yaml, for the web page")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
muster_pch(base HEADERS <format> <google/protobuf/message.h> <google/protobuf/map_field.h>
           <nlohmann/json.hpp> <spdlog/spdlog.h>
           LINKS protobuf::libprotobuf nlohmann_json::nlohmann_json spdlog::spdlog)

add_custom_target(programs)
# Every file that the build writes and a source includes. The linter needs them, and no more.
add_custom_target(generated)
add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(jobctl)
if(NOT MUSTER_JOBCTL_ONLY)
  add_subdirectory(coordinator)
  add_subdirectory(worker/agent)
  add_subdirectory(worker/launcher)
  add_subdirectory(worker/trainer)
  add_subdirectory(bench)
endif()
include(cmake/Install.cmake)

include(CTest)
if(BUILD_TESTING AND NOT MUSTER_JOBCTL_ONLY)
  add_subdirectory(tests)
endif()
