// The one copy of fmt's compiled parts, so that nothing that is installed needs libfmt.
//
// FMT_HEADER_ONLY drops the `extern template` lines, which differ between versions of fmt. It would
// also make the functions inline, so their header is held back until FMT_FUNC is empty again.

#define FMT_HEADER_ONLY 1
#define FMT_FORMAT_INL_H_  // NOLINT(readability-identifier-naming): fmt's own guard
#include <fmt/format.h>
#undef FMT_FORMAT_INL_H_
#undef FMT_FUNC
#define FMT_FUNC
#include <fmt/format-inl.h>

// Code that includes format.h expects to find these compiled.
namespace fmt::detail {
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
}  // namespace fmt::detail
