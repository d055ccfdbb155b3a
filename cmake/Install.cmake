# An installation carries its own libraries, in lib/muster, so it can be moved or copied anywhere.
set(own_bin lib/muster/bin)
set(own_lib lib/muster/lib)
get_target_property(programs programs MANUALLY_ADDED_DEPENDENCIES)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS ${programs} RUNTIME DESTINATION ${own_bin} LIBRARY DESTINATION ${own_bin})

list(GET CMAKE_PREFIX_PATH 0 environment)
set(lazy "")
if(NOT MUSTER_JOBCTL_ONLY)
  # These are loaded while a program runs, so no file names them as needed.
  set(lazy mkl_avx* mkl_core mkl_def mkl_gnu_thread mkl_intel_lp64 mkl_intel_thread mkl_mc3 mkl_vml_*
           caffe2_nvrtc nvrtc nvrtc-builtins)
  list(TRANSFORM lazy REPLACE "(.+)" "${environment}/lib/lib\\1.so*")
  file(GLOB lazy ${lazy})
  install(PROGRAMS deploy/systemd/muster-service DESTINATION bin)
  install(DIRECTORY deploy/slurm deploy/systemd DESTINATION share/muster USE_SOURCE_PERMISSIONS
          PATTERN muster-service EXCLUDE)
endif()

list(TRANSFORM programs REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE built)
install(CODE "set(built ${built})
              set(lazy ${lazy})
              set(environment \"${environment}\")
              set(destination \"\${CMAKE_INSTALL_PREFIX}/${own_lib}\")")
install(SCRIPT cmake/InstallLibraries.cmake)

list(REMOVE_ITEM programs muster-arrow muster-s3)
foreach(program ${programs})
  set(staged ${PROJECT_BINARY_DIR}/staged/${program})
  file(MAKE_DIRECTORY ${staged}/bin)
  file(CREATE_LINK ../${own_bin}/${program} ${staged}/bin/${program} SYMBOLIC)
  file(CONFIGURE OUTPUT ${staged}/share/bash-completion/completions/${program}
       CONTENT "eval \"$(${program} --completion)\"\n" @ONLY)
  install(DIRECTORY ${staged}/ DESTINATION .)
endforeach()
install(DIRECTORY configs DESTINATION share/muster)
install(DIRECTORY docs DESTINATION share/doc/muster)
install(FILES LICENSE README.md DESTINATION share/doc/muster)
