// A plate with rounded corners, two round holes and a slot.
// gmsh -2 plate.geo -o plate.msh
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 1.2, 0.8, 0.08};
Disk(2) = {0.3, 0.55, 0, 0.1};
Disk(3) = {0.92, 0.25, 0, 0.08};
Rectangle(4) = {0.57, 0.3, 0, 0.08, 0.36, 0.039};
BooleanDifference(5) = {Surface{1}; Delete;}{Surface{2:4}; Delete;};

holes() = Curve In BoundingBox{0.1, 0.1, -1, 1.1, 0.7, 1};
outer() = Abs(Boundary{Surface{5};});
outer() -= holes();
Physical Surface("plate", 1) = {5};
Physical Curve("outer", 1) = outer();
Physical Curve("holes", 2) = holes();

Mesh.MeshSizeMax = 0.019;
