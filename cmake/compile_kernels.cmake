# Runs the nvcc command line in NVCC_COMMAND, whose words are parted by "|". What ptxas says of each
# kernel's registers and spills goes to the file REPORT, and all else to the terminal.
string(REPLACE "|" ";" command "${NVCC_COMMAND}")
execute_process(COMMAND ${command} RESULT_VARIABLE failed OUTPUT_VARIABLE output
  ERROR_VARIABLE output)
file(WRITE ${REPORT} "${output}")
string(REGEX REPLACE "(ptxas info|    [0-9]+ bytes stack frame)[^\n]*\n" "" output "${output}")
if(output)
  message("${output}")
endif()
if(failed)
  message(FATAL_ERROR "nvcc failed")
endif()
