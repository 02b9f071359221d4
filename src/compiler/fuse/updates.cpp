#include "compiler/fuse/updates.h"

#include <algorithm>

#include "compiler/fuse/layout.h"
#include "support/error.h"

namespace tilecast {

Updates::Updates(OpBuilder& builder, const Graph& graph)
    : builder_(builder), graph_(graph), last_reader_(graph.nodes.size()) {
  const auto note_read = [&](ValueId value, size_t reader) {
    size_t& last = last_reader_[index_of(behind_views(graph, value))];
    last = std::max(last, reader);
  };
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    if (is_any_of<primitive::Update>(node)) {
      updates_.push_back(static_cast<ValueId>(at));
      updated_.insert(as<primitive::State>(graph[node.inputs[0]])->name);
      note_read(node.inputs[1], graph.nodes.size());
    } else {
      // A view counts too, since a reshape may have to copy.
      for (const ValueId input : node.inputs) note_read(input, at);
    }
  }
  for (const Graph::Port& port : graph.outputs) note_read(port.value, graph.nodes.size());
}

void Updates::lower(const Node& node, const primitive::State& state) {
  const auto [entry, is_new] = tensors_.try_emplace(state.name);
  ensure(is_new, "the state '{}' has two nodes", state.name);
  entry->second = builder_.graph().add({.format = builder_.result_format(),
                                        .shape = node.type.shape,
                                        .state = std::make_shared<primitive::State>(state)});
  builder_.define({entry->second, View::dense(node.type.shape)});
}

bool Updates::is_all_of_state(const Stored& stored) const {
  const DenseTensor& tensor = builder_.graph()[stored.tensor];
  return tensor.state && covers(stored.view, natural_order(stored.view.shape.size()), element_count(tensor.shape));
}

bool Updates::may_overwrite(ValueId table, ValueId scatter, int64_t axis) {
  if (builder_.is_literal(table) || last_reader_[index_of(behind_views(graph_, table))] != index_of(scatter))
    return false;
  const Stored stored = builder_.stored(table);
  if (!is_all_of_state(stored)) return false;
  const DenseTensor& tensor = builder_.graph()[stored.tensor];
  // Each chiplet must hold every row, or its part of every row.
  if (tensor.state->spread_axis && (tensor.state->spread_axis == axis || stored.view.shape != tensor.shape))
    return false;
  return tensor.state->name.empty() || updated_.contains(tensor.state->name);
}

void Updates::lower(ValueId value, const primitive::Scatter& scatter) {
  const Node& node = graph_[value];
  const bool is_in_place = may_overwrite(node.inputs[0], value, scatter.axis);
  const TensorId table =
      (is_in_place ? builder_.stored(node.inputs[0]) : builder_.copy(node.inputs[0], builder_.result_format())).tensor;
  if (!is_in_place)
    builder_.graph().tensors[index_of(table)].state =
        std::make_shared<primitive::State>(primitive::State{.outlasts_call = false});
  const Format format = builder_.graph()[table].format;
  // A transfer cannot convert, nor read what it writes.
  const auto apart = [&](ValueId operand, std::optional<Format> wanted) {
    const Stored stored = builder_.stored(operand);
    const Format own = builder_.graph()[stored.tensor].format;
    return stored.tensor == table || wanted.value_or(own) != own ? builder_.copy(operand, wanted) : stored;
  };
  const Stored indices = apart(node.inputs[1], std::nullopt);
  const Stored rows = apart(node.inputs[2], format);

  const auto axis = static_cast<int>(scatter.axis);
  const View whole = View::dense(node.type.shape);
  View row = whole;
  row.shape[axis] = 1;
  Kernel kernel{.extents = rows.view.shape,
                .parallel_axes = static_cast<int>(rows.view.shape.size()),
                .core = Core::Scatter,
                .core_inputs = 2,
                .output = access_of(format, row)};
  kernel.output.dims.insert(kernel.output.dims.begin(), {.size = whole.shape[axis], .stride = whole.strides[axis]});
  Op op{.work = std::move(kernel), .outputs = {table}};
  builder_.add_input(op, rows.tensor, access_of(format, rows.view));
  builder_.add_input(op, indices.tensor,
                     {.format = builder_.graph()[indices.tensor].format,
                      .offset = indices.view.offset,
                      .dims = {{.size = indices.view.shape[0], .stride = indices.view.strides[0], .axis = axis}}});
  builder_.define({table, whole});
  builder_.emit(std::move(op), "scatter");
}

// Each is a copy, which fusion joins to the op that makes the value where that is safe.
void Updates::lower_updates() {
  std::vector<std::pair<ValueId, Op>> copies;
  for (const ValueId update : updates_) {
    builder_.begin(update);
    const Node& node = graph_[update];
    const TensorId state = builder_.stored(node.inputs[0]).tensor;
    const ValueId value = node.inputs[1];
    const Shape order = natural_order(node.type.shape.size());
    const View place = View::dense(at_least_one_axis(node.type.shape));
    Op copy = builder_.copy_into(state, place, value, order);
    if (const auto& source = copy.inputs.empty() ? nullptr : builder_.graph()[copy.inputs[0]].state) {
      if (copy.inputs[0] == state && is_all_of_state(builder_.stored(value))) continue;
      // As in a shift or a swap, the value lies in a state that is about to change.
      if (updated_.contains(source->name)) {
        copy.inputs[0] = builder_.copy(value).tensor;
        copy.kernel()->inputs[0] = access_of(builder_.graph()[copy.inputs[0]].format, place);
      }
    }
    copies.emplace_back(update, std::move(copy));
  }
  for (auto& [update, copy] : copies) {
    builder_.begin(update);
    builder_.emit(std::move(copy), "copy");
  }
}

}  // namespace tilecast
