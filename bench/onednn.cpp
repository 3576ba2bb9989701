// One pass of a convolution as a oneDNN primitive. The primitive, its buffers and its scratchpad
// are made once, and operands are reordered into them beforehand: `run` only computes.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>

namespace py = pybind11;
using dnnl::memory;
using dims = memory::dims;

namespace {

memory::data_type type_of(const py::array &array) {
  static const std::map<std::string, memory::data_type> types = {
      {"float32", memory::data_type::f32},
      {"float64", memory::data_type::f64},
      {"float16", memory::data_type::f16},
      {"bfloat16", memory::data_type::bf16}};
  return types.at(py::str(array.dtype()));
}

dims shape_of(const py::array &array) { return {array.shape(), array.shape() + array.ndim()}; }

memory::desc as_it_lies(const py::array &array) {
  dims strides(array.strides(), array.strides() + array.ndim());
  for (auto &stride : strides) stride /= array.itemsize();
  return {shape_of(array), type_of(array), strides};
}

memory::desc in_format(const py::array &array, memory::format_tag format) {
  return {shape_of(array), type_of(array), format};
}

class Pass {
public:
  // The axes are channels first, and w starts with one for groups if there are several.
  // `gaps` is oneDNN's dilation, in which 0 is dense. The pass's result is one of x, w and y.
  Pass(const std::string &pass, const py::array &x, const py::array &w, const py::array &y,
       const dims &stride, const dims &gaps, const dims &before, const dims &after, bool nhwc) {
    using tag = memory::format_tag;
    const tag channels_last[] = {tag::nwc, tag::nhwc, tag::ndhwc};
    const tag format = nhwc ? channels_last[x.ndim() - 3] : tag::any;
    const auto xs = in_format(x, format), ws = in_format(w, tag::any), ys = in_format(y, format);
    const auto direct = dnnl::algorithm::convolution_direct;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);

    const dnnl::convolution_forward::primitive_desc forward(
        engine, dnnl::prop_kind::forward_training, direct, xs, ws, ys, stride, gaps, before, after,
        attributes);
    if (pass == "forward") {
      prepare(forward, {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, w}}, DNNL_ARG_DST, y);
    } else if (pass == "backward_data") {
      prepare(dnnl::convolution_backward_data::primitive_desc(
                  engine, direct, xs, ws, ys, stride, gaps, before, after, forward, attributes),
              {{DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_WEIGHTS, w}}, DNNL_ARG_DIFF_SRC, x);
    } else {
      prepare(dnnl::convolution_backward_weights::primitive_desc(
                  engine, direct, xs, ws, ys, stride, gaps, before, after, forward, attributes),
              {{DNNL_ARG_SRC, x}, {DNNL_ARG_DIFF_DST, y}}, DNNL_ARG_DIFF_WEIGHTS, w);
    }
  }

  void run() {
    primitive.execute(stream, arguments);
    stream.wait();
  }

  // Copies the last result into the array that was given for it.
  void fetch() { copy(arguments.at(result_argument), view_of(result)); }

  std::string implementation;

private:
  void prepare(const dnnl::primitive_desc &description, const std::map<int, py::array> &operands,
               int argument, const py::array &array) {
    const auto allocate = [&](int name) {
      return arguments[name] = memory(description.query_md(dnnl::query::exec_arg_md, name), engine);
    };
    for (const auto &[name, operand] : operands) copy(view_of(operand), allocate(name));
    allocate(argument);
    allocate(DNNL_ARG_SCRATCHPAD);
    result_argument = argument, result = array;
    primitive = dnnl::primitive(description);
    implementation = description.impl_info_str();
  }

  memory view_of(const py::array &array) const {
    return {as_it_lies(array), engine, const_cast<void *>(array.data())};
  }

  void copy(memory from, memory to) {
    dnnl::reorder(from, to).execute(stream, from, to);
    stream.wait();
  }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::primitive primitive;
  std::unordered_map<int, memory> arguments;
  int result_argument = 0;
  py::array result;
};

} // namespace

PYBIND11_MODULE(_onednn, module) {
  const dnnl::version_t *version = dnnl::version();
  module.attr("version") =
      py::str("{}.{}.{}").format(version->major, version->minor, version->patch);
  py::register_exception<dnnl::error>(module, "Error");
  py::class_<Pass>(module, "Pass")
      .def(py::init<const std::string &, const py::array &, const py::array &, const py::array &,
                    const dims &, const dims &, const dims &, const dims &, bool>())
      .def("run", &Pass::run)
      .def("fetch", &Pass::fetch)
      .def_readonly("implementation", &Pass::implementation);
}
