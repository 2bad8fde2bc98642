#include "engine/inference/checkpoint/expert_stacks.h"

#include <algorithm>
#include <array>
#include <set>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/safetensors.h"

namespace lockstep {
namespace {

/// Twice what 512 experts in 128 layers make with their scales and biases.
constexpr int64_t kMaxUnstacked = 1 << 20;

struct StackName {
  std::string_view ending;  ///< "experts.N." and a member's name take its place.
  std::string_view member;
  std::string_view second_half;  ///< If there is one, `member` is the first half of the rows.
  bool needs_bias = false;       ///< Such a matrix is stored as [inputs][outputs].
};

constexpr auto kStackNames = std::to_array<StackName>({
    {.ending = "experts.gate_up_proj", .member = "gate_up_proj.weight", .needs_bias = true},
    {.ending = "experts.down_proj", .member = "down_proj.weight", .needs_bias = true},
    {"experts.gate_up_proj", "gate_proj.weight", "up_proj.weight"},
    {"experts.down_proj", "down_proj.weight"},
    {"experts.gate_up_proj_bias", "gate_up_proj.bias"},
    {"experts.down_proj_bias", "down_proj.bias"},
    {"experts.gate_up_proj_blocks", "gate_up_proj_blocks"},
    {"experts.gate_up_proj_scales", "gate_up_proj_scales"},
    {"experts.down_proj_blocks", "down_proj_blocks"},
    {"experts.down_proj_scales", "down_proj_scales"},
    {"input_linear.weight", "gate_proj.weight", "up_proj.weight"},
    {"output_linear.weight", "down_proj.weight"},
});

bool names_stack(const StackName& form, const StoredTensor& tensor, const std::set<std::string>& names) {
  const bool has_shape = form.member.ends_with(".weight") ? tensor.shape.size() == 3 : tensor.shape.size() >= 2;
  return tensor.name.ends_with(form.ending) && has_shape && tensor.strides.empty() && !tensor.is_empty() &&
         (form.second_half.empty() || tensor.shape[1] % 2 == 0) &&
         (!form.needs_bias || names.contains(tensor.name + "_bias"));
}

void add_members(const StoredTensor& stack, const StackName& form, std::vector<StoredTensor>& out) {
  const std::string_view stem = std::string_view(stack.name).substr(0, stack.name.size() - form.ending.size());
  StoredTensor member = stack;
  member.shape.erase(member.shape.begin());
  if (!form.second_half.empty()) member.shape.front() /= 2;
  if (form.needs_bias) {
    member.strides = {1, member.shape[1]};
    std::ranges::reverse(member.shape);
  }
  const int64_t bytes =
      element_count(member.shape) * (stack.type ? size_of(*stack.type) : safetensors_element_bytes(stack.type_name));
  for (int64_t expert = 0; expert < stack.shape.front(); ++expert) {
    for (const std::string_view name : {form.member, form.second_half}) {
      if (name.empty()) continue;
      if (std::ssize(out) >= kMaxUnstacked)
        throw bad_input("{} holds more experts than any model has.", stack.file.string());
      member.name = fmt::format("{}experts.{}.{}", stem, expert, name);
      out.push_back(member);
      member.offset += bytes;
    }
  }
}

}  // namespace

std::vector<StoredTensor> unstack_experts(std::vector<StoredTensor> tensors) {
  std::set<std::string> names;
  for (const StoredTensor& tensor : tensors) names.insert(tensor.name);
  std::vector<StoredTensor> unstacked;
  for (StoredTensor& tensor : tensors) {
    const auto* form =
        std::ranges::find_if(kStackNames, [&](const StackName& each) { return names_stack(each, tensor, names); });
    if (form == kStackNames.end()) {
      unstacked.push_back(std::move(tensor));
      continue;
    }
    const size_t first = unstacked.size();
    add_members(tensor, *form, unstacked);
    for (const StoredTensor& member : std::span(unstacked).subspan(first)) {
      if (names.insert(member.name).second) continue;
      throw bad_input("The checkpoint holds one matrix twice, as {} and in {}.", member.name, tensor.name);
    }
  }
  return unstacked;
}

}  // namespace lockstep
