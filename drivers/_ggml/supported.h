// Which forms of ggml's ops go to cgla. kernels.py runs all but the matmuls. Whether one fits
// this lane is not decided here: server.py declines those that do not.
#pragma once

#include <cstring>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "abi.h"

namespace ggml {

// Op numbers change from one version to the next; their names do not.
inline bool is_op(const Tensor *node, std::initializer_list<std::string_view> names) {
    for (std::string_view name : names)
        if (name == ggml_op_desc(node)) return true;
    return false;
}

inline bool is_view(const Tensor *node) {
    return is_op(node, {"NONE", "RESHAPE", "VIEW", "PERMUTE", "TRANSPOSE"});
}

inline bool has_dense_rows(const Tensor *t) { return t->nb[0] == ggml_type_size(t->type); }
inline bool is_float(const Tensor *t) { return t->type == TYPE_F32 || t->type == TYPE_F16; }
inline bool is_dense_f32(const Tensor *t) { return t->type == TYPE_F32 && ggml_is_contiguous(t); }

// The type of the weights aside.
inline bool is_plain_matmul(const Tensor *node) {
    return is_op(node, {"MUL_MAT"}) && is_dense_f32(node) && has_dense_rows(node->src[0]) &&
           has_dense_rows(node->src[1]) && is_float(node->src[1]);
}

// For a CONT that is the matrix before ggml's transposed view of it.
inline std::vector<Tensor> operands_of(const Tensor *node) {
    std::vector<Tensor> operands;
    for (const Tensor *source : node->src)
        if (source) operands.push_back(*source);
    if (is_op(node, {"CONT"})) {
        std::swap(operands[0].ne[0], operands[0].ne[1]);
        std::swap(operands[0].nb[0], operands[0].nb[1]);
    }
    return operands;
}

inline float real_parameter(const Tensor *node, int index) {
    float value;
    memcpy(&value, &node->op_params[index], sizeof value);
    return value;
}

// ggml may also repeat a shorter dimension, which NumPy does not.
inline bool broadcasts(const Tensor *part, const Tensor *whole, int first_dimension) {
    for (int i = first_dimension; part && i < 4; i++)
        if (part->ne[i] != 1 && part->ne[i] != whole->ne[i]) return false;
    return true;
}

inline bool has_kernel(const Tensor *node) {
    if (!is_dense_f32(node) || !node->src[0] || node->src[0]->type != TYPE_F32) return false;
    for (const Tensor &operand : operands_of(node))
        if (!has_dense_rows(&operand) || !(is_float(&operand) || operand.type == TYPE_I32))
            return false;
    const auto &source = node->src;
    if (is_op(node, {"NORM", "RMS_NORM", "RELU", "GELU", "SILU", "REGLU", "GEGLU", "SWIGLU"}))
        return true;
    if (is_op(node, {"CONT"})) return !has_dense_rows(source[0]);
    if (is_op(node, {"ADD", "MUL"})) return broadcasts(source[1], source[0], 0);
    // No ALiBi, soft cap or attention sinks.
    if (is_op(node, {"SOFT_MAX"}))
        return real_parameter(node, 1) == 0 && !source[2] && broadcasts(source[1], source[0], 2);
    if (is_op(node, {"FLASH_ATTN_EXT"}))
        return real_parameter(node, 1) == 0 && real_parameter(node, 2) == 0 && !source[4] &&
               source[1]->ne[3] == source[0]->ne[3] && source[1]->ne[2] == source[2]->ne[2] &&
               broadcasts(source[3], source[0], 2);
    // Pairs of neighbours or of halves, with no YaRN, frequency factors or offset.
    if (is_op(node, {"ROPE"}))
        return (node->op_params[2] == 0 || node->op_params[2] == 2) && !source[2] &&
               real_parameter(node, 7) == 0 && real_parameter(node, 8) == 1 && !node->op_params[15];
    return false;
}

}  // namespace ggml
