# A user's project, which finds an installed Adverb.
cmake_minimum_required(VERSION 3.22)
project(Installed LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(Adverb ${WANTED} REQUIRED)

add_executable(hello_shared hello.cpp)
target_link_libraries(hello_shared PRIVATE Adverb::adverb)
add_executable(hello_static hello.cpp)
target_link_libraries(hello_static PRIVATE Adverb::adverb_static)
