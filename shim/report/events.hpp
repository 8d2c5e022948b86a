// Writes the lines of --log and --report. The log gets a line each time that a process opens
// another GPU. When such a process exits, the log gets one more line, and the report is printed.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Call this when the process opens the GPU at the PCI address `pci` for the first time.
void report_gpu(const Record& record, std::string_view pci);

} // namespace gpubind
