#include "tools/discovery/xml_version.hpp"

#include "planner/text.hpp"

namespace gpubind {
namespace {

// Returns the whole text of each element that has this tag.
std::vector<std::string_view> elements(std::string_view text, std::string_view tag) {
  const std::string end = cat("</", tag, ">");
  std::vector<std::string_view> found;
  for (size_t from = 0; (from = text.find(cat("<", tag, " "), from)) != std::string_view::npos;) {
    const size_t close = text.find('>', from);
    const bool empty = close != std::string_view::npos && text[close - 1] == '/';
    const size_t to = empty ? close : text.find(end, from);
    if (to == std::string_view::npos)
      break;
    found.push_back(text.substr(from, to + (empty ? 1 : end.size()) - from));
    from = to;
  }
  return found;
}

} // namespace

std::string downgrade_xml(std::string xml) {
  constexpr std::string_view version_3 = "<topology version=\"3.0\">";
  constexpr std::string_view object_end = "</object>";
  const size_t start = xml.find(version_3);
  const size_t last_object = xml.rfind(object_end);
  if (start == std::string::npos || last_object == std::string::npos || last_object < start ||
      !contains(xml, "</topology>"))
    return xml;
  // The tree of objects is the same in both versions. Of what follows the tree, gpubind needs only
  // the distances between NUMA nodes, the links between GPUs, and the kinds of core.
  const size_t tree_end = last_object + object_end.size();
  std::string kept;
  for (const std::string_view tag : {"distances2", "distances2hetero", "cpukind"})
    for (const std::string_view element : elements(std::string_view(xml).substr(tree_end), tag))
      if (const std::string_view head = element.substr(0, element.find('>'));
          tag == "cpukind" || contains(head, "\"NUMANode\"") || contains(head, "Bandwidth\""))
        kept += cat(element, "\n");
  xml.resize(tree_end);
  xml.replace(start, version_3.size(), "<topology version=\"2.0\">");
  return cat(xml, "\n", kept, "</topology>\n");
}

} // namespace gpubind
