// Gives a benchmark that knows nothing of the model a device to run on.

#include "tests/model/model.hpp"

namespace {

const adverb::model::Fabric kFabric(adverb::model::infiniband(), 1);

}  // namespace
