muster_library(muster_hub PCH base
  SOURCES datasets.cc http.cc hub.cc refusals.cc repository.cc retries.cc
  LINKS muster_cli muster_job CURL::libcurl)
