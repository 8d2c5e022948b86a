// The lines of --log and --report: one when a process opens a GPU, and one when it then exits.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// The process has opened the GPU at this PCI address, for the first time.
void report_gpu(const Record& record, std::string_view pci);

} // namespace gpubind
