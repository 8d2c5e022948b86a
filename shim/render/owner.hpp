// Whether a process owns exactly one GPU to render on, and which device that is.
#pragma once

#include "common/record.hpp"

namespace gpubind::render {

using Uuid = std::array<uint8_t, 16>;

// False if the shim will never move this process's renderer. It costs nothing to ask.
bool may_move();

// A record whose only GPU is the one to render on, or null if there is no such GPU.
const Record* render_record();

bool is_own_uuid(const Record& record, const Uuid& uuid);
bool is_own_address(const Record& record, const std::array<uint32_t, 4>& numbers);
bool is_own_drm_node(const Record& record, const char* path);

} // namespace gpubind::render
