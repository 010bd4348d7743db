#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
    // A fixed seed, so that a failure can be repeated. Set RC_PARAMS to try others.
    setenv("RC_PARAMS", "seed=1 max_success=300", 0);
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
