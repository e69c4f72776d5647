// The one copy of Asio's compiled parts.
#include <boost/asio/impl/src.hpp>
