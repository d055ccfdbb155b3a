# Plotly.js, which the build puts inside the coordinator for its web page.
channels: [conda-forge, nodefaults]
dependencies:
  - plotly=7
