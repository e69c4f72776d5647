function undefined_names(home::Module)
    found = Set{GlobalRef}()
    visit(_) = nothing
    visit(name::GlobalRef) = isdefined(name.mod, name.name) || push!(found, name)
    visit(expression::Expr) = foreach(visit, expression.args)
    visit(node::Core.ReturnNode) = isdefined(node, :val) && visit(node.val)
    Base.visit(Core.methodtable) do method
        method.module === home && foreach(visit, Base.uncompressed_ast(method).code)
    end
    # `@async` looks whether a `@sync` has defined a name.
    return filter(name -> !startswith(string(name.name), "##sync"), found)
end

module Misspelt
f() = lenght([])
end

@testset "the source is sound" begin
    @test isempty(detect_ambiguities(Adverb))
    @test isempty(detect_unbound_args(Adverb))
    @test isempty(undefined_names(Adverb))
    @test undefined_names(Misspelt) == Set([GlobalRef(Misspelt, :lenght)])
    @test isempty(Docs.undocumented_names(Adverb))
end

@testset "bad arguments are refused before anything starts" begin
    @test_throws "cannot start -1 workers" AdverbManager(-1)
    @test_throws "cluster_cookie" AdverbManager(1; secret="0123456789abcdef")
    @test_throws "cluster_cookie" AdverbManager(1; ADVERB_SECRET_FILE="secret")
    @test_throws "cannot wrap another" AdverbManager(AdverbManager(1))
    @test_throws "Invalid keyword argument exeflag" addprocs(AdverbManager(1); exeflag=``)
    @test_throws "Pass it in `exeflags`" Adverb.read_arguments(["--worker", "--threads=2"])
    @test Adverb.read_arguments(["--bind-to", "10.0.0.1:9", "--worker="]) == ("", "10.0.0.1:9")
    nested = Meta.parse("Adverb.@treereduce (+) for i in 1:2, j in 1:2; i; end")
    @test_throws "one collection" macroexpand(Main, nested)
end
