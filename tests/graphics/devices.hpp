// The devices that the stand-in EGL and Vulkan drivers list.
//
// SIM_RENDERERS names them in order: `software`, or a PCI address, each with any of these traits.
//   +broken     it is listed, but cannot be opened
//   +no-uuid    it does not tell its UUID
//   +no-node    it tells neither its DRM node nor its PCI address
//   +newer      it is another model, with the same abilities
//   +different  it is another model, with other limits
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <unistd.h>
#include <vector>

namespace graphics {

inline std::vector<std::string> fields_of(const char* variable) {
  const char* text = std::getenv(variable);
  std::istringstream stream(text != nullptr ? text : "");
  std::vector<std::string> fields;
  for (std::string field; std::getline(stream, field, ',');)
    fields.push_back(field);
  return fields;
}

struct Renderer {
  std::string text;
  std::string name = text.substr(0, text.find('+'));

  [[nodiscard]] bool is(const std::string& trait) const {
    return text.find("+" + trait) != std::string::npos;
  }
  [[nodiscard]] bool is_software() const { return name == "software"; }
  [[nodiscard]] bool has_uuid() const { return !is_software() && !is("no-uuid"); }
  [[nodiscard]] bool has_node() const { return !is_software() && !is("no-node"); }
  [[nodiscard]] uint8_t bus() const { return std::stoi(name.substr(5, 2), nullptr, 16); }
  [[nodiscard]] std::array<uint8_t, 16> uuid() const {
    return {0xc0, 0xff, 0xee, 0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef, 0, 0, 0, 0, bus()};
  }

  // As the simulated NVML finds a process that renders.
  void open() const {
    note("render");
    if (const char* users = std::getenv("SIM_USERS"))
      std::ofstream(std::string(users) + "/" + std::to_string(getpid()) + "-" + name + "-graphics");
  }

  // Notes it in the simulated CUDA driver's log.
  void note(const std::string& event) const {
    if (const char* log = std::getenv("SIM_LOG"))
      std::ofstream(log, std::ios::app)
          << std::to_string(getpid()) + " " + event + " " + name + "\n";
  }
};

inline std::vector<Renderer> renderers() {
  std::vector<Renderer> found;
  for (const std::string& field : fields_of("SIM_RENDERERS"))
    found.push_back({field});
  return found;
}

} // namespace graphics
