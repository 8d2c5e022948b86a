#include "render/owner.hpp"

#include "ask/answer.hpp"
#include "process/pages.hpp"
#include "process/state.hpp"

#include <atomic>
#include <climits>
#include <new>
#include <unistd.h>

namespace gpubind::render {
namespace {

bool has_one_entry(std::string_view list) {
  return !list.empty() && list.find(',') == std::string_view::npos;
}

// A node's only rank that sees several GPUs may be using all of them, so no single GPU is its own.
bool is_only_rank_with_several_gpus(const Record& record) {
  return record.size == 1 && record.view != View::own && record.fold_below > 1;
}

// Asks the gpubind command which GPU the current visible list names, and writes that GPU into
// `record`. The command gets only a few variables and no config file, so that neither the job nor
// an option affects its answer. The record's new strings are stored in `buffer`.
__attribute__((noinline)) void take_visible_gpu(Record& record, std::span<char> buffer) {
  std::array<const char*, 16> entries{"GPUBIND_CONFIG=/dev/null", "GPUBIND_SITE_CONFIG=/dev/null"};
  size_t count = 2;
  for (std::string_view names = "CUDA_VISIBLE_DEVICES,CUDA_DEVICE_ORDER,LD_LIBRARY_PATH,TMPDIR,"
                                "XDG_RUNTIME_DIR,GPUBIND_TOPOLOGY,GPUBIND_SYSROOT,GPUBIND_CACHE";
       !names.empty();)
    if (const std::string_view name = take_field(names, ',');
        const auto value = Variables(environ).get(name))
      // Step back from the value to the start of its `NAME=value` entry in the environment.
      entries[count++] = value->data() - name.size() - 1;
  const std::array question{"running"};
  const CommandAnswer answer(question, {}, entries.data());
  const std::optional<Record> answered = parse_record(answer.record_text());
  Writer text(buffer);
  if (answered)
    text << answered->gpus << ";" << answered->uuids << ";" << answered->names;
  std::string_view fields = text.overflowed() ? "" : text.text();
  record.gpus = take_field(fields, ';');
  record.uuids = take_field(fields, ';');
  record.names = fields;
}

// Returns a copy of the record with the GPU that the current visible list names. Ray, and scripts
// that loop over a sweep, give each worker one GPU by rewriting that list. `visible` is the list's
// fingerprint, under which the latest result is cached.
const Record* with_visible_gpu(const Record& planned, uint64_t visible) {
  struct CachedRecord {
    Record record;
    std::array<char, 256> text;
  };
  static constinit std::atomic<const Record*> last;
  if (const Record* known = last; known != nullptr && known->visible == visible)
    return known;
  Pages<CachedRecord> pages(1);
  if (!pages)
    return nullptr;
  CachedRecord* cached = new (pages.items().data()) CachedRecord{planned, {}};
  cached->record.visible = visible;
  take_visible_gpu(cached->record, cached->text);
  pages.keep();
  return last = &cached->record;
}

// Compares 16 bytes with the text of the GPU's UUID, such as "GPU-8f3a0c1e-...".
bool has_uuid(const Gpu& gpu, const std::array<uint8_t, 16>& uuid) {
  std::string_view text = gpu.uuid;
  take_field(text, '-'); // skips the prefix "GPU-" or "MIG-"
  for (const uint8_t byte : uuid) {
    if (text.starts_with('-'))
      text.remove_prefix(1);
    if (text.size() < 2 || parse_number<uint8_t>({text.data(), 2}, 16) != byte)
      return false;
    text.remove_prefix(2);
  }
  return text.empty();
}

// Compares four numbers with the text of the GPU's PCI address, such as "0000:3b:00.0".
bool has_address(const Gpu& gpu, const std::array<uint32_t, 4>& numbers) {
  std::string_view text = gpu.address;
  return std::ranges::all_of(numbers, [&, separator = "::.,"](uint32_t number) mutable {
    return parse_number<uint32_t>(take_field(text, *separator++), 16) == number;
  });
}

// Returns whether sysfs lists the node at `path`, such as /dev/dri/renderD128, under this GPU.
bool has_drm_node(const Gpu& gpu, const char* path) {
  const Pages<char> buffer(PATH_MAX);
  if (path == nullptr || base_name(path).empty() || !buffer)
    return false;
  Writer entry(buffer.items());
  entry << Variables(environ).text("GPUBIND_SYSROOT") << "/sys/bus/pci/devices/" << gpu.address
        << "/drm/" << base_name(path);
  return access(entry.c_str(), F_OK) == 0;
}

} // namespace

bool may_move() {
  const Record* record = known_record();
  return !is_disabled() && (record == nullptr || record->render == RenderMode::automatic);
}

const Record* render_record() {
  if (!may_move() || current_record().render == RenderMode::off)
    return nullptr;
  const Record* record = &current_record();
  const Variables variables(environ);
  const uint64_t visible = visible_fingerprint(variables);
  const auto list = variables.get("CUDA_VISIBLE_DEVICES");
  // The planned GPU holds if the visible list is unchanged. It also holds if the process has hidden
  // all GPUs from CUDA, as a simulator's workers do, because they still render. If the list was
  // rewritten to one other GPU, the process renders on that GPU. If it was unset or names several,
  // the process has no GPU of its own.
  if (visible == record->visible || (list && (trim(*list).empty() || trim(*list) == "-1")))
    record = is_only_rank_with_several_gpus(*record) ? nullptr : record;
  else if (!list || !has_one_entry(*list))
    record = nullptr;
  else if (*list != record->names)
    record = with_visible_gpu(*record, visible);
  return record != nullptr && has_one_entry(record->gpus) ? record : nullptr;
}

const Record* confined_record() {
  const Record* record = known_record();
  return may_move() && record != nullptr && !record->requested.empty() ? record : nullptr;
}

Match Device::match(const Gpu& gpu) const {
  if (has_uuid(gpu, uuid))
    return Match::uuid;
  const auto is_its_node = [&](const char* path) { return has_drm_node(gpu, path); };
  return has_address(gpu, address) || std::ranges::any_of(drm_nodes, is_its_node) ? Match::address
                                                                                  : Match::none;
}

bool Device::is_other_than(const Gpu& gpu) const {
  const bool has_identity = (uuid != decltype(uuid){} && !gpu.uuid.empty()) ||
                            address != decltype(address){} || drm_nodes != decltype(drm_nodes){};
  return !software && has_identity && match(gpu) == Match::none;
}

} // namespace gpubind::render
