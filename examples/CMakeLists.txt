add_executable(embed embed.c)
target_link_libraries(embed cloche)
