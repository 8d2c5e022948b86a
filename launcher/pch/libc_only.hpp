// The standard headers that nearly every file of the shim needs, compiled once.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
