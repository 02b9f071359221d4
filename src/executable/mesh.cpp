#include "executable/mesh.h"

#include <fmt/ranges.h>

#include <vector>

namespace tilecast {

std::string to_text(const Mesh& mesh) {
  std::vector<std::string> axes;
  if (mesh.tensor > 1 || (mesh.pipeline == 1 && mesh.data == 1)) axes.push_back(fmt::format("tensor={}", mesh.tensor));
  if (mesh.pipeline > 1) axes.push_back(fmt::format("pipeline={}", mesh.pipeline));
  if (mesh.data > 1) axes.push_back(fmt::format("data={}", mesh.data));
  if (mesh.expert) axes.emplace_back("expert");
  return fmt::format("{}", fmt::join(axes, ","));
}

}  // namespace tilecast
