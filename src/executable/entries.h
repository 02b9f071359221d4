// Finds an entry by its name and its inputs' shapes.
//
// An entry that was compiled for several shapes is stored once for each. These *buckets* are named by the entry and
// their sizes, as in "step[batch=4]", and a bucket's name goes wherever an entry's does.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "executable/executable.h"

namespace tilecast {

// The entry's name in a bucket's.
std::string_view without_sizes(std::string_view name);

// Without their buckets' sizes, in order.
std::vector<std::string> entry_names(const Executable& executable);

// The indices of an entry's buckets, or of the one entry or bucket of that name. By default the first entry's.
// An unknown name is ErrorKind::Input.
std::vector<int32_t> find_buckets(const Executable& executable, std::optional<std::string_view> name);

// The only one of `buckets` that `fits`; else ErrorKind::Input, which quotes `given` and lists the choices.
int32_t choose_bucket(const Executable& executable, std::span<const int32_t> buckets,
                      const std::function<bool(const Entry&)>& fits, const std::function<std::string()>& given);

// The one whose inputs have these shapes.
int32_t choose_bucket(const Executable& executable, std::span<const int32_t> buckets, std::span<const Shape> shapes);

}  // namespace tilecast
