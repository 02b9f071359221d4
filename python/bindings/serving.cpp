#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "serving/generate.h"
#include "serving/planned_calls.h"
#include "signal_poller.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using serving::GenerateOptions;
using serving::Prompt;

template <typename T>
nb::object array_of(Format format, std::span<const T> values) {
  const NewArray made = new_array(format, {std::ssize(values)});
  std::ranges::copy(std::as_bytes(values), made.bytes.begin());
  return made.array;
}

// `on_token` takes a prompt's index, its token, whether that is its last, and the logits.
serving::OnToken calling(const nb::callable& on_token) {
  return [&on_token](const serving::NewToken& made) {
    const nb::gil_scoped_acquire acquire;
    on_token(made.prompt, made.token, made.is_last, array_of(Format::F32, made.logits));
    return true;
  };
}

// For a model that is not compiled yet. `run` takes an entry's index and every input, flat, and returns the logits.
void generate_with(const nb::callable& run, std::string_view metadata, const std::vector<Prompt>& prompts,
                   const GenerateOptions& options, const nb::callable& on_token) {
  const auto run_call = [&](const serving::Call& call) {
    const nb::dict inputs;
    for (const std::string_view name : serving::input_names(call.model.ports)) {
      inputs[nb::cast(name)] = array_of<int32_t>(Format::I32, call.input(name));
    }
    const nb::object result = run(call.step.entry.index, inputs);
    const auto logits = nb::cast<nb::ndarray<const float, nb::c_contig, nb::device::cpu>>(result);
    return std::vector<float>(logits.data(), logits.data() + logits.size());
  };
  serving::generate(serving::parse_language_model(metadata), prompts, options, run_call, calling(on_token));
}

class PythonLanguageModel {
 public:
  explicit PythonLanguageModel(const std::shared_ptr<const Executable>& executable)
      : model(serving::read_language_model(*executable)), executable_(executable) {}

  // One caller at a time. `check` may raise to abandon the work, as a signal handler may.
  void generate(const std::vector<Prompt>& prompts, const GenerateOptions& options, const nb::callable& on_token,
                const nb::callable& check) {
    const Runtime::Poll poll = SignalPoller(check);
    const nb::gil_scoped_release release;
    if (!runtime_) runtime_ = std::make_shared<Runtime>(executable_);
    serving::generate(model, prompts, options, serving::run_on(*runtime_, *executable_, poll), calling(on_token));
  }

  std::vector<PlannedCall> plan_batch(int64_t prompt_tokens, int64_t new_tokens, double skew,
                                      std::optional<int64_t> requests, std::optional<int64_t> decode_sequences) const {
    const int64_t places = model.capacity.places();
    const serving::Batch batch{requests.value_or(places * executable_->replicas), prompt_tokens, new_tokens,
                               decode_sequences.value_or(places)};
    return serving::plan_batch(*executable_, model, batch, {skew});
  }

  PlannedCall plan_step(const std::vector<int64_t>& contexts, std::optional<int64_t> tokens, double skew) const {
    return serving::plan_call(*executable_, model, serving::step_after(model.capacity, contexts, tokens), {skew});
  }

  serving::LanguageModel model;

 private:
  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<Runtime> runtime_;  // made on first use, since a model that is only timed cannot have one
};

}  // namespace

void bind_serving(nb::module_& module) {
  using Self = PythonLanguageModel;
  nb::class_<Prompt>(module, "Prompt")
      .def(nb::init<std::vector<serving::Token>, int64_t, std::vector<serving::Token>>(), "tokens"_a,
           "max_new_tokens"_a, "forced"_a = std::vector<serving::Token>());
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(
          "__init__",
          [](GenerateOptions* self, double temperature, int64_t top_k, double top_p, uint64_t seed, bool ignore_eos,
             bool use_generation_config) {
            new (self) GenerateOptions{{temperature, top_k, top_p, seed}, ignore_eos, use_generation_config};
          },
          "temperature"_a = 0.0, "top_k"_a = 0, "top_p"_a = 1.0, "seed"_a = 0, "ignore_eos"_a = false,
          "use_generation_config"_a = true);
  nb::class_<Self>(module, "LanguageModel")
      .def(nb::init<const std::shared_ptr<const Executable>&>(), "executable"_a)
      .def_prop_ro("batch", [](const Self& self) { return self.model.capacity.places(); })
      .def_prop_ro("max_len", [](const Self& self) { return self.model.capacity.max_len; })
      .def_prop_ro("chunk", [](const Self& self) { return self.model.capacity.prefill.tokens; })
      .def_prop_ro("prefill_batch", [](const Self& self) { return self.model.capacity.prefill.sequences; })
      .def_prop_ro("vocabulary", [](const Self& self) { return self.model.vocabulary; })
      .def(
          "check_fits",
          [](const Self& self, int64_t prompt, int64_t made) { self.model.capacity.check_fits(prompt, made); },
          "prompt_tokens"_a, "new_tokens"_a)
      .def("generate", &Self::generate, "prompts"_a, "options"_a, "on_token"_a, "check"_a)
      .def("plan_batch", &Self::plan_batch, "prompt_tokens"_a, "new_tokens"_a, "routing_skew"_a,
           "batch"_a.none() = nb::none(), "decode_sequences"_a.none() = nb::none())
      .def("plan_step", &Self::plan_step, "contexts"_a, "tokens"_a.none(), "routing_skew"_a);
  module.def("flow_time", &serving::flow_time, "calls"_a, "rounds"_a, WithoutGil());
  module.def("generate_with", &generate_with, "run"_a, "metadata"_a, "prompts"_a, "options"_a, "on_token"_a);
}

}  // namespace tilecast
