#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>

#include "engine/base/dtype.h"
#include "engine/base/exact_math.h"
#include "engine/base/units.h"
#include "tests/support/errors.h"

namespace lockstep {
namespace {

/// Every finite value survives a round trip, and a value between two goes to the nearer, or on a tie to the even.
void expect_nearest_even(uint16_t (*narrow)(float), float (*widen)(uint16_t), uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = widen(bits);
    const float middle = low + (widen(bits + 1) - low) / 2;
    ASSERT_EQ(narrow(low), bits);
    ASSERT_EQ(narrow(-low), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(narrow(std::numeric_limits<float>::max()), infinity);
  EXPECT_EQ(widen(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(DType, BFloat16RoundsToNearestEven) {
  EXPECT_EQ(from_bfloat16(0x3FC0), 1.5F);
  expect_nearest_even(to_bfloat16, from_bfloat16, 0x7F80);
}

TEST(DType, Float16RoundsToNearestEven) {
  EXPECT_EQ(from_float16(0x3E00), 1.5F);
  EXPECT_EQ(from_float16(0x0001), 0x1p-24F);
  EXPECT_EQ(to_float16(65519.9F), 0x7BFF);
  EXPECT_EQ(to_float16(65520.0F), 0x7C00);
  expect_nearest_even(to_float16, from_float16, 0x7C00);
}

TEST(ExactMath, AgreesWithTheStandardLibrary) {
  for (int i = -2000; i <= 2000; ++i) {
    const double x = i * 0.3471;
    EXPECT_NEAR(exact::exp(x) / std::exp(x), 1, 1e-13) << x;
    EXPECT_NEAR(exact::log(std::exp(x)), x, 1e-12) << x;
    const auto [sine, cosine] = exact::sine_cosine(x * 301);
    EXPECT_NEAR(sine, std::sin(x * 301), 1e-13) << x;
    EXPECT_NEAR(cosine, std::cos(x * 301), 1e-13) << x;
  }
  EXPECT_EQ(exact::exp(0), 1);
  EXPECT_EQ(exact::exp(-INFINITY), 0);
}

TEST(Units, ReadsAmountsOfMemory) {
  EXPECT_EQ(parse_bytes("24GiB"), int64_t{24} << 30);
  EXPECT_EQ(parse_bytes("24 gb"), 24'000'000'000);
  EXPECT_EQ(parse_bytes("0.5G"), 1 << 29);
  EXPECT_EQ(parse_bytes("4096"), 4096);
  for (const char* text : {"", "GiB", "-1GiB", "0", "24 gigs", "nan", "1e30"}) {
    EXPECT_THAT([&] { parse_bytes(text); }, test::FailsWith(ErrorKind::BadInput, "like 24GiB")) << text;
  }
}

TEST(Units, ASmallNumberNeedsAUnit) {
  EXPECT_EQ(parse_bytes("24 B"), 24);
  EXPECT_THAT([] { parse_bytes("4"); }, test::FailsWith(ErrorKind::BadInput, "'4' needs a unit"));
  EXPECT_EQ(parse_device_memory("24000000000"), 24'000'000'000);
  for (const char* text : {"0.9", "24", "24576", "24000000"}) {
    EXPECT_THAT([&] { parse_device_memory(text); }, test::FailsWith(ErrorKind::BadInput, "needs a unit")) << text;
  }
}

TEST(Units, ReadsRangesOfPorts) {
  for (const char* text : {"50000-50019", "50000:50019", "50000 – 50019"}) {
    EXPECT_EQ(parse_ports(text), (Range{50000, 50020})) << text;
  }
  EXPECT_EQ(parse_ports("65535"), (Range{65535, 65536}));
  for (const char* text : {"", "0-5", "9-8", "1-65536", "1-2-3", "-5", "5-", "1,2", "99999999999"}) {
    EXPECT_THAT([&] { parse_ports(text); }, test::FailsWith(ErrorKind::BadInput, "no range of ports")) << text;
  }
}

TEST(Units, WritesNumbersForPeople) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_bytes(int64_t{29} << 29), "14.5 GiB");
  EXPECT_EQ(format_count(1842), "1,842");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_ranges(std::vector{0, 1, 3, 5, 6, 7}), "0–1, 3, 5–7");
}

}  // namespace
}  // namespace lockstep
