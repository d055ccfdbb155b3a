muster_program(muster-coordinator PCH base
  SOURCES admission.cc api_service.cc engine.cc housekeeper.cc hub_fetcher.cc identity.cc keyring.cc
          main.cc mirror.cc repairer.cc webhook.cc worker_service.cc web/cluster_page.cc
          web/compare_page.cc web/job_page.cc web/job_series.cc web/job_table.cc web/node_history.cc
          web/parts.cc web/plotly.cc web/predictions.cc web/prometheus.cc web/timeline.cc
          web/web_server.cc
  LINKS muster_core muster_hub muster_plan muster_report muster_rpc muster_scores muster_store
        gRPC::grpc++_reflection OpenSSL::SSL)
target_include_directories(muster-coordinator SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_compile_definitions(muster-coordinator PRIVATE CPPHTTPLIB_OPENSSL_SUPPORT)

# The page's own files become strings, so the program needs nothing beside it.
foreach(asset charts.js index.html page.css page.js)
  file(READ web/${asset} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/web/${asset}.inc
       CONTENT "R\"asset(@text@)asset\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/${asset})
endforeach()

file(GLOB plotly ${MUSTER_CHARTS}/lib/python3*/site-packages/plotly/package_data/plotly.min.js)
if(NOT plotly)
  message(FATAL_ERROR "MUSTER_CHARTS has no plotly.min.js; build with scripts/build")
endif()
list(GET plotly 0 plotly)
set_source_files_properties(web/plotly.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  SKIP_PRECOMPILE_HEADERS ON OBJECT_DEPENDS ${plotly} COMPILE_DEFINITIONS MUSTER_PLOTLY="${plotly}")
