#include "kernels/transfers.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("transfers", [](nb::module_& m) {
  using Sizes = std::vector<int64_t>;
  nb::enum_<TransferKind>(m, "Kind")
      .value("READ", TransferKind::Read)
      .value("WRITE", TransferKind::Write)
      .value("ADD", TransferKind::Add)
      .value("MAXIMUM", TransferKind::Maximum)
      .value("MINIMUM", TransferKind::Minimum);
  nb::enum_<IndexRule>(m, "IndexRule")
      .value("WRAPPING", IndexRule::Wrapping)
      .value("ENTRIES", IndexRule::Entries)
      .value("ELEMENTS", IndexRule::Elements);
  nb::class_<TransferPort>(m, "Port").def(nb::init<int, int64_t, Sizes>());
  nb::class_<TransferIndex>(m, "Index").def(nb::init<TransferPort, int, int64_t, int64_t>());
  nb::class_<Transfer>(m, "Transfer")
      .def(nb::init<Sizes, int, TransferPort, TransferPort, std::vector<TransferIndex>>())
      .def_rw("margins", &Transfer::margins);
  m.def("kernel", make_transfers, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("cleared") = 0);
});
